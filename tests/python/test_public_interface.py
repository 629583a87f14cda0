"""What programs rely on. A line of the lists in tests/interface may be added, and never lost."""

import dataclasses
import functools
import importlib
import inspect
import re
import subprocess

from helpers import COMMAND, ROOT, run_python

import ckptdb
from ckptdb import _checkpoint_state

PACKAGES = ["accelerate", "dcp", "jax", "lightning", "remote", "torch", "transformers", "vllm"]
MODULES = ["ckptdb", *(f"ckptdb.{name}" for name in PACKAGES)]
INTERNAL = ["ckptdb.arrays", "ckptdb.distributed"]
MADE_BY_USERS = {"Checkpointer", "Follower", "RandomState", "Reader", "Trainer", "Writer"}
PROTOCOLS = "bool contains delitem enter exit getitem iter len setitem array"
ONLY_RETURNED = [
    _checkpoint_state.Parameter,
    _checkpoint_state.Parameters,
    _checkpoint_state.Properties,
]


def pinned(name):
    return (ROOT / "tests/interface" / name).read_text().splitlines()


def signature_of(function):
    signature = inspect.signature(function)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(plain))


def describe_class(path, kind):
    ours = [base for base in kind.__mro__ if base.__module__.partition(".")[0] == "ckptdb"]
    bases = kind.__mro__[1:-2] if issubclass(kind, Exception) else []
    yield " is ".join([path, *(base.__name__ for base in bases)])
    members = {name: member for base in reversed(ours) for name, member in vars(base).items()}
    special = {f"__{name}__" for name in PROTOCOLS.split()}
    special |= {"__init__"} if kind.__name__ in MADE_BY_USERS else set()
    if dataclasses.is_dataclass(kind):
        members |= {field.name: None for field in dataclasses.fields(kind)}
    elif "__init__" in members:
        assigned = re.findall(r"self\.(\w+)(?::.*)? = ", inspect.getsource(members["__init__"]))
        members |= dict.fromkeys(assigned)
    for name, member in sorted(members.items()):
        if name[0] != "_" or name in special:
            function = getattr(member, "__func__", member)
            yield f"{path}.{name}{signature_of(function) if inspect.isfunction(function) else ''}"


def describe_python():
    for module in map(importlib.import_module, MODULES):
        visible = {name for name in vars(module) if name[0] != "_"} | set(module.__all__)
        for path, value in (
            (f"{module.__name__}.{n}", getattr(module, n)) for n in sorted(visible)
        ):
            if inspect.isclass(value):
                yield from describe_class(path, value)
            elif path not in MODULES + INTERNAL:
                yield path + (signature_of(value) if callable(value) else "")
    for kind in ONLY_RETURNED:
        yield from describe_class(kind.__name__, kind)


def describe_c():
    """A line for each prototype, struct and enum, without comments."""
    header = (ROOT / "api/c/include/ckptdb/c_api.h").read_text()
    code = re.sub(r"/\*.*?\*/|//[^\n]*|^#[^\n]*|extern .C. {", "", header, flags=re.S | re.M)
    return re.findall(r"\w(?:[^;{]|{[^}]*})*;", " ".join(code.split()))


def describe_command(program):
    def help_of(*words):
        command = [COMMAND.with_name(program), *words, "--help"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    for verb in re.findall(r"^ +([a-z]+)  +[A-Z]", help_of(), re.MULTILINE):
        flags = re.findall(r"(?:^ +|, ?)(--?[a-z][a-z-]*)", help_of(verb), re.MULTILINE)
        yield " ".join([program, verb, *sorted(set(flags) - {"-h", "--help"})])


def test_the_python_names_and_signatures_are_the_pinned_ones():
    assert list(describe_python()) == pinned("python.txt")


def test_every_public_name_is_documented():
    """A field has no docstring of its own, so that of its class names it."""
    known = {"ckptdb": ckptdb} | {kind.__name__: kind for kind in ONLY_RETURNED}
    for line in pinned("python.txt"):
        *middle, last = re.match(r"[\w.]+", line)[0].split(".")
        owner = functools.reduce(getattr, middle[1:], known[middle[0]]) if middle else None
        value = getattr(owner, last, None) if middle else known[last]
        if callable(value) or isinstance(value, property):
            assert (value.__doc__ or "").strip().endswith("."), line
        elif not last.startswith("__"):
            assert f"`{last}`" in owner.__doc__, line


def test_the_core_imports_no_framework_and_the_checkpointer_no_dcp():
    script = """
        import sys, ckptdb.distributed._save
        print("torch" in sys.modules)
        import ckptdb.torch
        print("ckptdb.dcp" in sys.modules)
    """
    assert run_python(script).split() == ["False", "False"]


def test_the_c_declarations_are_the_pinned_ones():
    assert describe_c() == pinned("c_declarations.txt")


def test_the_commands_and_their_flags_are_the_pinned_ones():
    found = [*describe_command("ckptdb"), *describe_command("ckptdb-remote")]
    assert found == pinned("commands.txt")
