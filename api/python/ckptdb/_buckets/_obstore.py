"""The engine's ObjectStore over obstore, which signs, sends and retries the requests."""

import contextlib
import os
import posixpath
import re
from collections.abc import Mapping
from typing import Any

import obstore
from obstore.exceptions import AlreadyExistsError, GenericError, UnknownConfigurationKeyError
from obstore.store import from_url

from .._errors import InvalidArgumentError, UnsupportedError
from ._address import Address
from ._failures import answer_in, is_missing_object, requesting
from ._options import obstore_arguments

_PART_BYTES = 5 << 20
"""The least that S3 takes. Each of a save's writers fills one part while it sends another."""

_requesting_process: int | None = None


def _check_process() -> None:
    """obstore's threads do not survive a fork. A request from the child would hang, and would also
    take the replies that are meant for the parent.
    """
    global _requesting_process
    if _requesting_process not in (None, os.getpid()):
        raise UnsupportedError(
            "a process cannot reach a bucket if it was forked from one that has; start it with "
            "multiprocessing's 'spawn' or 'forkserver', or read before the fork"
        )
    _requesting_process = os.getpid()


def _requesting(action: str, url: str) -> contextlib.AbstractContextManager[None]:
    _check_process()
    return requesting(action, url)


def _etag_of(meta: Mapping[str, Any]) -> str:
    """Azure quotes an ETag in the reply to a read, and not in a listing."""
    return str(meta["e_tag"] or "").strip('"')


class _Upload:
    def __init__(self, store: Any, name: str, url: str) -> None:
        self._url = url
        with _requesting("write", url):
            self._file = obstore.open_writer(
                store, name, buffer_size=_PART_BYTES, max_concurrency=2
            )

    def append(self, data: bytes) -> None:
        with _requesting("write", self._url):
            self._file.write(data)

    def finish(self) -> None:
        with _requesting("write", self._url):
            self._file.close()


class ObstoreObjects:
    def __init__(self, address: Address, options: Mapping[str, Any]) -> None:
        _check_process()
        arguments = obstore_arguments(address, options)
        self._address = address
        scheme = "gs" if address.service == "gs" else address.url.partition("://")[0]
        try:
            self._store: Any = from_url(f"{scheme}://{address.bucket}", **arguments)
        except UnknownConfigurationKeyError as error:
            name = re.search(r"'(\w+)'", str(error))
            raise InvalidArgumentError(
                f"obstore has no option {name[0] if name else 'of that name'}"
            ) from None
        except Exception as error:
            raise InvalidArgumentError(
                f"obstore cannot use the options and variables for {address.url!r} "
                f"({type(error).__name__}); check the endpoint, the account and the credentials"
            ) from None

    def _key(self, name: str) -> str:
        """obstore is not given the prefix, which it would decode as a part of the URL."""
        return posixpath.join(self._address.prefix, name)

    def read(self, name: str, offset: int, out: memoryview) -> tuple[int, str] | None:
        with _requesting("read", self._address.url_of(name)):
            try:
                reply = self._store.get(
                    self._key(name), options={"range": (offset, offset + len(out))}
                )
            except Exception as error:
                if is_missing_object(error):
                    return None
                if answer_in(error).startswith("HTTP 416"):  # The object ends before the range.
                    return 0, ""
                raise
            expected, count, etag = reply.range[1] - offset, 0, _etag_of(reply.meta)
            for chunk in reply.stream(min_chunk_size=0):
                out[count : count + len(chunk)] = chunk
                count += len(chunk)
            if count != expected:
                raise EOFError
            return count, etag

    def size_of(self, name: str) -> int | None:
        with _requesting("examine", self._address.url_of(name)):
            try:
                return int(self._store.head(self._key(name))["size"])
            except FileNotFoundError:
                return None

    def entries_in(self, folder: str) -> dict[str, tuple[int, str]]:
        key = self._key(folder).rstrip("/")
        with _requesting("list", self._address.url_of(folder)):
            try:
                listing = self._store.list_with_delimiter(key or None)
            except GenericError as error:
                # obstore repeats any other request, but not a listing whose reply is cut short.
                if "response body" not in str(error):
                    raise
                listing = self._store.list_with_delimiter(key or None)
        # Some tools mark a folder with an empty object of its own name.
        objects = (each for each in listing["objects"] if each["path"] != key)
        folders = {f"{posixpath.basename(each)}/": (0, "") for each in listing["common_prefixes"]}
        return folders | {
            posixpath.basename(each["path"]): (each["size"], _etag_of(each)) for each in objects
        }

    def upload(self, name: str) -> _Upload:
        return _Upload(self._store, self._key(name), self._address.url_of(name))

    def create(self, name: str, data: bytes) -> bool:
        with _requesting("write", self._address.url_of(name)):
            try:
                self._store.put(self._key(name), data, mode="create")
            except AlreadyExistsError:
                return False
            return True

    def remove(self, names: list[str]) -> None:
        keys = list(map(self._key, names))
        with _requesting("delete", self._address.url_of(names[0])):
            try:
                self._store.delete(keys)
            except FileNotFoundError:
                # GCS and Azure report a missing object, and obstore then leaves the others.
                for key in keys:
                    with contextlib.suppress(FileNotFoundError):
                        self._store.delete(key)
