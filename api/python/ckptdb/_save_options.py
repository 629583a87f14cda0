"""The options of a save. Their names, defaults and checks are here, whichever call takes them."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from . import _core
from ._arguments import MAIN, integer, named_items, properties_of, ref_text
from ._errors import UnsupportedError, storage_error
from ._records import Ref

Attachment: TypeAlias = bytes | bytearray | memoryview | str | os.PathLike[str]
Encoding: TypeAlias = Literal["auto", "raw", "packed"]


@dataclasses.dataclass(kw_only=True)
class SaveOptions:
    """They are as `Store.save` describes them. Making one checks the options and copies what could
    change, but for the files that a Path names. It can be pickled.
    """

    step: int | None = None
    properties: Mapping[str, Any] | None = None
    attachments: Mapping[str, Attachment | None] | None = None
    tag: str | None = None
    branch: str = MAIN
    parent: Ref | None = None
    encoding: Encoding = "auto"
    full: bool = False

    def __post_init__(self) -> None:
        self.step = None if self.step is None else integer("step", self.step)
        self.properties = properties_of({} if self.properties is None else self.properties)
        self.parent = None if self.parent is None else ref_text(self.parent)
        self.full = bool(self.full)
        if self.attachments is not None:
            given = named_items("attachments", self.attachments)
            self.attachments = {name: _checked(name, content) for name, content in given}
        _NativeOptions(self, None)  # The extension checks the rest.

    @classmethod
    def of(cls, caller: str, keywords: Mapping[str, Any]) -> "SaveOptions":
        """From the keywords that `caller` passes on."""
        cls.check_names(caller, keywords)
        return cls(**keywords)

    @classmethod
    def check_names(cls, caller: str, keywords: Mapping[str, Any]) -> None:
        if unknown := keywords.keys() - cls.__dataclass_fields__.keys():
            raise UnsupportedError(f"{caller} has no option {unknown.pop()!r}")

    def with_properties(self, added: Mapping[str, Any]) -> "SaveOptions":
        return dataclasses.replace(self, properties={**(self.properties or {}), **added})

    def to_native(self) -> _core.SaveOptions:
        """Reads the attached files. The result has to live until the save has ended."""
        return _NativeOptions(self, self.attachments)


class _NativeOptions(_core.SaveOptions):
    """The extension's options, together with the memory that they point into."""

    def __init__(self, options: SaveOptions, attachments: Mapping[str, Any] | None) -> None:
        given = {os.fsencode(name): content for name, content in (attachments or {}).items()}
        self._buffers = {
            name: np.frombuffer(content if isinstance(content, bytes) else _read(content), np.uint8)
            for name, content in given.items()
            if content is not None
        }
        files = {
            name: _core.Tensor("uint8", data.shape, data.ctypes.data, ())
            for name, data in self._buffers.items()
        }
        keywords = dict(vars(options))
        keywords["attachments"] = files if files or attachments == {} else None
        keywords["drop_attachments"] = [name for name in given if given[name] is None]
        super().__init__(**keywords)


def _checked(name: str, content: Attachment | None) -> Attachment | None:
    if content is None or isinstance(content, os.PathLike):
        return content
    if isinstance(content, str):
        return content.encode(errors="surrogatepass")
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    raise UnsupportedError(
        f"the attachment {name!r} is a {type(content).__name__}, not bytes, text or a Path"
    )


def _read(path: os.PathLike[str]) -> bytes:
    try:
        return Path(os.path.expanduser(path)).read_bytes()
    except OSError as error:
        message = f"cannot attach {os.fspath(path)!r}: {error.strerror}"
        raise storage_error(error.errno, message, os.fspath(path)) from None
