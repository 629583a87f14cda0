"""Makes a package's exports appear to be defined in it, and not in its private modules."""

from typing import Any


def set_public_module(package: dict[str, Any]) -> None:
    """Tracebacks and pickles then use the public names, which outlast the private modules."""
    for name in package["__all__"]:
        if callable(package.get(name)):
            package[name].__module__ = package["__name__"]
