"""Changing a snapshot in place."""

from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any

from . import _core, _frameworks
from ._arguments import Encoding, integer, properties_of, shape_of
from ._frameworks import FrameworkName
from ._layout import TensorInfo, is_row_major, saved_strides
from ._permuted import EditAdapter, PermutedCopies
from ._records import SnapshotInfo


class Transaction:
    """An edit, from `Store.edit`. No reader sees a change until it is committed.

    As a context manager it commits on exit if anything has changed, and an exception drops what has
    not been committed. Nothing may write to its tensors during a commit.
    """

    properties: dict[str, Any]
    """What the next commit will have. At first, those of the snapshot being edited."""

    def __init__(self, native: _core.Transaction, framework: FrameworkName) -> None:
        self._native = native
        self._framework = framework
        self._closed = False
        self._permuted = PermutedCopies()
        self.properties = native.properties()

    def names(self) -> list[str]:
        """The names of its tensors as they now stand, sorted."""
        return self._native.names()

    def tensor(self, name: str) -> Any:
        """A tensor whose memory is a private mapping. Each commit finds what was written.

        A permuted one keeps its order of dimensions, and so is a copy. Either stays valid, as
        ordinary memory, after it is replaced or the edit ends.
        """
        mapping, fields = self._native.tensor(name)
        info = TensorInfo._make(fields)
        framework = _frameworks.choose(self._framework, info.kind)
        if 0 in info.shape:
            return framework.allocate(info, info.shape, saved_strides(info))[0]
        if is_row_major(info) and not self._permuted.has(mapping):
            return framework.wrap(mapping, info, saved_strides(info))
        buffer, strides = self._permuted.of(mapping, info)
        return framework.wrap(buffer, info, strides)

    def create(self, name: str, shape: int | Sequence[int], dtype: Any) -> Any:
        """Add a tensor of zeros, which take neither memory nor disk, and return it.

        `dtype` is PyTorch's, NumPy's or a name, and the first two also set the kind of tensor.
        """
        dtype_name, kind = _frameworks.describe_dtype(dtype)
        lengths = shape_of(shape)
        # A dtype that cannot be handed back is refused before anything is added.
        _core.Tensor(dtype_name, (), 0, ())
        _frameworks.choose(self._framework, kind).dtype_of(
            TensorInfo(name, name, dtype_name, 0, lengths, kind, {})
        )
        self._native.create(name, dtype_name, lengths, kind)
        return self.tensor(name)

    def set_attributes(self, name: str, attributes: Mapping[str, Any]) -> None:
        """Add attributes to a tensor, in place of any of the same names."""
        self._native.set_attributes(name, properties_of(attributes))

    def __getitem__(self, name: str) -> Any:
        return self.tensor(name)

    def __setitem__(self, name: str, value: Any) -> None:
        """Add or replace anything that `save` takes. Tensors are copied now."""
        self._native.set(name, value, EditAdapter(self._permuted))

    def __delitem__(self, name: str) -> None:
        self._native.erase(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._native.contains(name)

    __iter__ = None

    def commit(
        self, *, step: int | None = None, tag: str | None = None, encoding: Encoding = "auto"
    ) -> SnapshotInfo:
        """Make the next snapshot on the branch, and carry on. Without `step`, it stays as it was.

        Raises ConflictError if the branch has moved. After any error the edit is as it was.
        """
        step = None if step is None else integer("step", step)
        properties = properties_of(self.properties)
        self._permuted.write_back()
        return SnapshotInfo(*self._native.commit(properties, step, tag, encoding, always=True))

    def close(self) -> None:
        """End the edit, and drop what has not been committed."""
        self._closed = True
        self._permuted = PermutedCopies()
        self._native.close()

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        try:
            if kind is None and not self._closed:
                properties = properties_of(self.properties)
                self._permuted.write_back()
                self._native.commit(properties, None, None, "auto", always=False)
        finally:
            self.close()
