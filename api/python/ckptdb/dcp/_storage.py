"""What the Writer and the Reader have in common."""

import os
from typing import TypeVar

from torch.futures import Future

from .. import _core
from .._arguments import PathArgument, is_url, path_text
from .._errors import UnsupportedError

_Result = TypeVar("_Result")


def finished(result: _Result) -> Future[_Result]:
    future: Future[_Result] = Future()
    future.set_result(result)
    return future


def store_path(path: PathArgument) -> str:
    """The path is made absolute, since another process may use it."""
    if is_url(text := path_text(path)):
        raise UnsupportedError(f"a store is a folder; ckptdb.remote moves one to and from {text!r}")
    return os.path.normpath(_core.local_path(text))
