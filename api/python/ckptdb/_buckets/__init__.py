"""The client through which the engine reaches a bucket. obstore makes the requests."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

from .._arguments import named_items
from .._errors import UnsupportedError
from ._address import Address

StorageOptions: TypeAlias = Mapping[str, Any] | None


class Upload(Protocol):
    def append(self, data: bytes) -> None: ...
    def finish(self) -> None: ...


class Objects(Protocol):
    """The calls of the C++ `ckptdb::ObjectStore`, whose header gives their rules. A reply or an
    entry is a number of bytes and an ETag.
    """

    def read(self, name: str, offset: int, out: memoryview) -> tuple[int, str] | None: ...
    def size_of(self, name: str) -> int | None: ...
    def entries_in(self, folder: str) -> dict[str, tuple[int, str]]: ...
    def upload(self, name: str) -> Upload: ...
    def create(self, name: str, data: bytes) -> bool: ...
    def remove(self, names: list[str]) -> None: ...


Connect: TypeAlias = Callable[[str], Objects]


def connect(url: str, options: StorageOptions = None) -> Objects:
    address = Address.of(url)
    try:
        from ._obstore import ObstoreObjects
    except ImportError:
        raise UnsupportedError(
            f"{url!r} needs obstore, and Python 3.11 or later: pip install 'ckptdb[bucket]'"
        ) from None
    return ObstoreObjects(address, options or {})


def connecting_with(options: StorageOptions) -> Connect:
    checked = None if options is None else dict(named_items("storage_options", options))
    return functools.partial(connect, options=checked)
