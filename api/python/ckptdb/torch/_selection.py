"""How `load_module` maps a snapshot's names onto a module's, and which of those it leaves alone."""

import fnmatch
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from .._arguments import Globs, globs
from .._errors import InvalidArgumentError, NotFoundError, UnsupportedError

Rename: TypeAlias = Mapping[str, str | None] | Callable[[str], str | None] | None


class Selection:
    """By default it changes and excludes nothing."""

    def __init__(self, rename: Rename = None, exclude: Globs = None) -> None:
        self._globs = globs(exclude, may_be_empty=True)
        if not all(isinstance(each, str) for each in self._globs):
            raise UnsupportedError(f"exclude is a glob or a list of globs, not {exclude!r}")
        self._prefixes: dict[str, str | None] = {}
        self._function = None
        if isinstance(rename, Mapping):
            if not all(isinstance(k, str) and isinstance(v, str | None) for k, v in rename.items()):
                raise UnsupportedError(f"rename maps prefixes of names to others, not {rename!r}")
            self._prefixes = dict(sorted(rename.items(), key=lambda item: -len(item[0])))
        elif rename is None or callable(rename):
            self._function = rename
        else:
            raise UnsupportedError(f"rename is a dict of prefixes or a function, not {rename!r}")
        self.renames = bool(self._prefixes) or self._function is not None

    def name_for(self, stored: str) -> str | None:
        """None if the stored entry is to be dropped. The longest prefix counts."""
        if self._function is not None:
            if not isinstance(name := self._function(stored), str | None):
                raise UnsupportedError(f"rename gave {name!r} for {stored!r}, not a name or None")
            return name
        for old, new in self._prefixes.items():
            if stored.startswith(old):
                return None if new is None else new + stored[len(old) :]
        return stored

    def names_for(self, stored: Iterable[str]) -> dict[str, str]:
        """By its new name, each entry that is neither dropped nor excluded."""
        found: dict[str, str] = {}
        for old in stored:
            name = self.name_for(old)
            is_kept = name is not None and not self.excludes(name)
            if name is not None and is_kept and found.setdefault(name, old) != old:
                raise InvalidArgumentError(f"{found[name]!r} and {old!r} are both renamed {name!r}")
        return found

    def excludes(self, name: str) -> bool:
        """A glob that matches a submodule's name excludes all that is in it."""
        return any(_matches(name, glob) for glob in self._globs)

    def check_globs(self, names: Iterable[str]) -> None:
        """A glob that is mistyped would load what was to be left alone."""
        names = list(names)
        for glob in self._globs:
            if not any(_matches(name, glob) for name in names):
                raise NotFoundError(f"exclude has {glob!r}, which matches no name")


def _matches(name: str, glob: str) -> bool:
    return fnmatch.fnmatchcase(name, glob) or fnmatch.fnmatchcase(name, f"{glob}.*")
