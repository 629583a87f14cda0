"""How a push or a pull reaches its far side: as a whole store where it can, and else as a place
that only takes whole files.
"""

import inspect
from collections.abc import Mapping
from typing import Any

from .. import _buckets, _core, _store
from .._arguments import is_url
from .._buckets._address import SERVICES, Address
from .._errors import InvalidArgumentError, UnsupportedError
from ._objects import FsspecObjects

_OBSTORE_OPTIONS = (
    "access_key_id",
    "allow_http",
    "client_options",
    "credential_provider",
    "endpoint",
    "region",
    "retry_config",
    "skip_signature",
)
"""Options that no fsspec backend has."""


def _are_for_obstore(options: Mapping[str, Any]) -> bool:
    return any(name in _OBSTORE_OPTIONS or name.lower().startswith("aws_") for name in options)


def _client_for(address: Address, options: Mapping[str, Any]) -> _buckets.Objects | None:
    """fsspec's if it is installed, unless the options are obstore's. None for an fsspec backend
    that has no put-if-absent.
    """
    if not _are_for_obstore(options):
        try:
            import fsspec

            system, root = fsspec.core.url_to_fs(address.url, **options)
        except ImportError:
            pass
        else:
            put = getattr(system, "_pipe_file", system.pipe_file)
            can_create = "mode" in inspect.signature(put).parameters
            return FsspecObjects(address, system, root) if can_create else None
    return _buckets.connect(address.url, options)


def open_as_store(url: str, options: Mapping[str, Any], *, append: bool) -> _store.Store | None:
    """None if the place is neither a bucket with put-if-absent, nor a folder that is a store."""
    if not is_url(url):
        is_store = (_core.local_path(url) / "lock").exists()
        return _store.open(url, "a" if append else "r") if is_store else None
    if url.partition("://")[0] not in SERVICES:
        return None
    try:
        address = Address.of(url)
    except InvalidArgumentError:
        # fsspec takes URLs that a store cannot have, but would repeat a secret in its errors.
        if "?" in url or "@" in url:
            raise
        return None
    if (client := _client_for(address, options)) is None:
        return None
    try:
        return _store.Store(_core.Store.open(url, append, connect=lambda _: client), None)
    except UnsupportedError:
        if client.entries_in("log"):
            raise
        return None
