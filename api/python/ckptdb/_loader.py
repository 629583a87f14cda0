"""Makes the tensors of a state that is being loaded."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _core, _frameworks
from ._frameworks import FrameworkName
from ._layout import TensorInfo, dense_strides, is_row_major, saved_dim_order


def destination(
    info: TensorInfo, shape: Sequence[int], address: int, strides: Sequence[int]
) -> _core.Tensor:
    """New memory as somewhere to read into. Strides count items."""
    in_bytes = [stride * info.item_size for stride in strides]
    return _core.Tensor(info.dtype, shape, address, in_bytes, writable=True, untouched=True)


class _Tie:
    """The names that share one piece of memory. Most have it to themselves."""

    def __init__(self, infos: list[TensorInfo], framework: FrameworkName) -> None:
        self.first = infos[0]
        self._infos = infos
        self._frameworks = [_frameworks.choose(framework, info.kind) for info in infos]
        self._strides = dense_strides(self.first.shape, saved_dim_order(self.first))
        self._plain: dict[_frameworks.Framework, Any] = {}

    def allocate(self) -> _core.Tensor:
        first, framework = self.first, self._frameworks[0]
        if len(set(self._frameworks)) == 1:
            self._plain[framework], address = framework.allocate(first, first.shape, self._strides)
        else:
            buffer = np.empty(max(math.prod(first.shape), 1) * first.item_size, np.uint8)
            self.adopt(buffer)
            address = buffer.ctypes.data
        return destination(first, first.shape, address, self._strides)

    def adopt(self, buffer: Any) -> None:
        for framework in set(self._frameworks):
            self._plain[framework] = framework.wrap(buffer, self.first, self._strides)

    def add_to(self, tensors: dict[str, Any]) -> None:
        """Names that are alike in every way get the very same object."""
        made: list[tuple[tuple[str, dict[str, Any]], Any]] = []
        for info, framework in zip(self._infos, self._frameworks, strict=True):
            look = (info.kind, info.attributes)
            tensor = next((tensor for seen, tensor in made if seen == look), None)
            if tensor is None:
                tensor = framework.dress(self._plain[framework], info)
                made.append((look, tensor))
            tensors[info.name] = tensor


def load_tensors(
    snapshot: _core.Snapshot, tree: _core.Tree, framework: FrameworkName, mmap: bool, verify: bool
) -> dict[str, Any]:
    """Each tensor of `tree`, by name."""
    groups: defaultdict[str, list[TensorInfo]] = defaultdict(list)
    for info in map(TensorInfo._make, tree.tensors()):
        groups[info.tied_to].append(info)
    ties = [_Tie(infos, framework) for infos in groups.values()]

    mapped: list[_Tie] = []
    copied: list[_Tie] = []
    for tie in ties:
        # Pages are row-major, so a permuted tensor gets its order back only by a copy.
        can_map = mmap and 0 not in tie.first.shape and is_row_major(tie.first)
        (mapped if can_map else copied).append(tie)
    mappings = snapshot.map([tie.first.name for tie in mapped], verify)
    for tie, mapping in zip(mapped, mappings, strict=True):
        tie.adopt(mapping)
    snapshot.read([(tie.first.name, tie.allocate(), []) for tie in copied])

    tensors: dict[str, Any] = {}
    for tie in ties:
        tie.add_to(tensors)
    return tensors
