"""Sphinx's settings. The Python pages describe the installed package."""

import inspect
import re
import subprocess
import sys

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.pycode import ModuleAnalyzer
from sphinx.util.docutils import SphinxDirective

import ckptdb

project = "ckptdb"
release = ckptdb.__version__
html_theme = "furo"
html_show_copyright = False
extensions = ["sphinx.ext.autodoc"]
default_role = "literal"  # The docstrings put code in single backticks.
smartquotes = False
maximum_signature_line_length = 100

NAMES = ["accelerate", "dcp", "jax", "lightning", "remote", "torch", "transformers"]
PACKAGES = [ckptdb, *(getattr(ckptdb, name) for name in NAMES)]
EXPORTS = [getattr(package, name) for package in PACKAGES for name in package.__all__]
CLASSES = list(filter(inspect.isclass, EXPORTS))
FOREIGN_BASES = {
    base.__name__
    for kind in CLASSES
    for base in kind.__mro__
    if base.__module__.partition(".")[0] != "ckptdb"
}
ONLY_RETURNED = (
    "CheckpointState Parameter Parameters Properties RestoreStatus Snapshot Store StoredTensor "
    "Transaction"
)
PROTOCOLS = "array bool contains delitem enter exit getitem iter len setitem"
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "special-members": ",".join(f"__{name}__" for name in PROTOCOLS.split()),
    "inherited-members": ",".join(FOREIGN_BASES),  # Sphinx shows what is inherited up to these.
    "show-inheritance": True,
    "member-order": "bysource",
}
autodoc_inherit_docstrings = False  # The docstrings of other packages have markup of their own.


class CommandHelp(SphinxDirective):
    """The help of a program, and then the help of each of its subcommands."""

    required_arguments = 1

    def help_of(self, *words: str) -> str:
        return subprocess.check_output([*self.arguments, *words, "--help"], text=True)

    def run(self) -> list[nodes.Node]:
        overview = self.help_of()
        parts: list[nodes.Node] = [nodes.literal_block(text=overview, language="text")]
        for verb in re.findall(r"^ +([a-z]+)  +[A-Z]", overview, re.MULTILINE):
            title = f"{self.arguments[0]} {verb}"
            text = nodes.literal_block(text=self.help_of(verb), language="text")
            parts.append(
                nodes.section("", nodes.title(text=title), text, ids=[nodes.make_id(title)])
            )
        return parts


def point_classes_at_their_source() -> None:
    """An exported class takes its package's name, which hides its attributes' docstrings."""
    for name, module in list(sys.modules.items()):
        if name.startswith("ckptdb.") and str(module.__file__).endswith(".py"):
            source = ModuleAnalyzer.for_module(name)
            defined = source.find_tags()
            for kind in CLASSES:
                if kind.__name__ in defined and getattr(module, kind.__name__) is kind:
                    kind.__module__ = name
            for owner, _, attribute in (each.rpartition(".") for each in source.tagorder):
                if owner and f"{owner}.{attribute}" not in defined:
                    source.attr_docs.setdefault((owner, attribute), [])  # Listed with no docstring.


def hide_private_constructor(
    _app: Sphinx, _kind: str, name: str, *_: object
) -> tuple[str, None] | None:
    return ("", None) if name.rpartition(".")[2] in ONLY_RETURNED.split() else None


def setup(app: Sphinx) -> None:
    point_classes_at_their_source()
    app.connect("autodoc-process-signature", hide_private_constructor)
    app.add_directive("command-help", CommandHelp)
