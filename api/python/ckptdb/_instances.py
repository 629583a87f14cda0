"""Instances of a program's own classes, stored as their class's name and their data.

A store is untrusted, so loading imports nothing and runs none of a class's code: an instance is
allocated bare and given its data, or it stays a Record.
"""

import argparse
import collections
import dataclasses
import enum
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

ENUM = "python.enum"
NAMED_TUPLE = "python.namedtuple"
OBJECT = "python.object"
SUBCLASS = "torch.subclass"

FindClass: TypeAlias = Callable[[str], type | None]
"""Gives the class of this name, if the caller has a live instance of it."""

NAMESPACES = (argparse.Namespace, types.SimpleNamespace)
_OWN_STATE = ("__getstate__", "__setstate__", "state_dict")

registered: dict[str, type] = {}


class Record:
    """The data of an instance whose class was not rebuilt. It saves again unchanged.

    - `type_name` is the full name of the class.
    - `fields` has the instance's attributes, which can also be read as attributes of the Record.
    - `args` has whatever else the instance was made from.
    """

    __slots__ = ("_tag", "args", "fields", "type_name")

    def __init__(
        self, type_name: str, fields: Mapping[str, Any] | None = None, args: Sequence[Any] = ()
    ) -> None:
        self.type_name = type_name
        self.fields = dict(fields or {})
        self.args = tuple(args)
        self._tag = OBJECT

    def __getattr__(self, name: str) -> Any:
        # A stored field must not stand in for a method of one of Python's protocols.
        if name in Record.__slots__ or name.startswith("__"):
            raise AttributeError(name)
        if name not in self.fields:
            raise AttributeError(
                f"the Record of a {self.type_name} has no field {name!r}; to load it as its class, "
                "give that to ckptdb.register_type"
            )
        return self.fields[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and all(
            getattr(self, name) == getattr(other, name) for name in Record.__slots__
        )

    def __hash__(self) -> int:
        parts = (*self.args, *self.fields.values())
        return hash(frozenset(part for part in parts if isinstance(part, int | float | str)))

    def __repr__(self) -> str:
        parts = [*map(repr, self.args), *(f"{k}={value!r}" for k, value in self.fields.items())]
        return f"<Record {self.type_name}({', '.join(parts)})>"


def record(tag: str, type_name: str, fields: Mapping[str, Any], args: Sequence[Any] = ()) -> Record:
    made = Record(type_name, fields, args)
    made._tag = tag
    return made


def full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and isinstance(getattr(cls, "_fields", None), tuple)


def _slots_of(cls: type) -> dict[str, types.MemberDescriptorType]:
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


def attributes_of(instance: object) -> dict[str, Any]:
    slots = {n: getattr(instance, n) for n in _slots_of(type(instance)) if hasattr(instance, n)}
    return slots | getattr(instance, "__dict__", {})


def set_attributes(instance: object, attributes: Mapping[str, Any]) -> None:
    """Past any `__setattr__` or property, as unpickling does."""
    slots = _slots_of(type(instance))
    for name, value in attributes.items():
        if name in slots:
            slots[name].__set__(instance, value)
        else:
            object.__getattribute__(instance, "__dict__")[name] = value


def is_plain(value: object) -> bool:
    """Whether an instance's attributes are all of its state."""
    cls = type(value)
    if any(getattr(cls, n) is not getattr(object, n) for n in ("__reduce__", "__reduce_ex__")):
        return False
    if not dataclasses.is_dataclass(cls) and (
        any(getattr(cls, n, None) is not getattr(object, n, None) for n in _OWN_STATE)
        or not attributes_of(value)
    ):
        return False
    try:
        _, arguments, _, items, pairs = object.__reduce_ex__(value, 4)  # type: ignore[str-unpack]
    except TypeError:
        return False
    return (arguments, items, pairs) == ((cls,), None, None)


def record_of(value: object) -> Record | None:
    """None if the value has state that a Record would lose."""
    cls = type(value)
    if isinstance(value, Record):
        return value
    if isinstance(value, enum.Enum):
        # A member is found again by its name, so a value that is not plain data is not needed.
        is_data = isinstance(value.value, int | float | str | bytes)
        fields = {"name": value.name, "value": value.value if is_data else None}
        return record(ENUM, full_name(cls), fields)
    if isinstance(value, tuple) and is_named_tuple(cls):
        return record(NAMED_TUPLE, full_name(cls), dict(zip(cls._fields, value, strict=True)))  # type: ignore[attr-defined]
    return Record(full_name(cls), attributes_of(value)) if is_plain(value) else None


def encode(held: Record) -> tuple[str, Any, Any]:
    """The tag, content and detail that a Record is stored as."""
    if held._tag == NAMED_TUPLE:
        return held._tag, tuple(held.fields.values()), (held.type_name, *held.fields)
    content: dict[Any, Any] = dict(held.fields)
    return held._tag, content | {None: held.args} if held.args else content, held.type_name


def decode(tag: str, content: Any, detail: Any) -> Record:
    """Raises TypeError or ValueError if the content or the detail is malformed."""
    if tag == NAMED_TUPLE:
        detail, *names = detail
        content = zip(names, content, strict=True)
    fields = dict(content)
    args = fields.pop(None, ())
    if not all(isinstance(name, str) for name in (detail, *fields)):
        raise TypeError("a name is not text")
    return record(tag, detail, fields, args)


def imported_class(name: str) -> type | None:
    """Lookups are static, since a lazy module imports whatever it is asked for."""
    parts = name.split(".", 64)
    for end in range(len(parts) - 1, 0, -1):
        found: object = sys.modules.get(".".join(parts[:end]))
        for part in parts[end:]:
            found = inspect.getattr_static(found, part, None)
        if issubclass(type(found), type):
            return found  # type: ignore[return-value]
    return None


def _member_of(cls: type[enum.Enum], held: Record) -> enum.Enum | None:
    name, value = held.fields.get("name"), held.fields.get("value")
    if isinstance(name, str) and name in cls.__members__:
        return cls.__members__[name]
    if issubclass(cls, enum.Flag) and type(value) is int:
        # A union of flags has no name of its own. This is the standard library's code for one.
        known = cls._value2member_map_.get(value)
        return known if known is not None else vars(enum.Flag)["_missing_"].__func__(cls, value)
    return None


def rebuilt(held: Record, find_live: FindClass | None) -> Any:
    """An instance of the Record's class where that is allowed, and otherwise the Record."""
    cls = (find_live and find_live(held.type_name)) or registered.get(held.type_name)
    if held._tag == OBJECT:
        if cls is None or held.args or issubclass(cls, enum.Enum | tuple):
            return held
        instance: object = object.__new__(cls)
        set_attributes(instance, held.fields)
        return instance
    cls = cls or imported_class(held.type_name) or object
    if held._tag == ENUM and issubclass(cls, enum.Enum):
        return held if (member := _member_of(cls, held)) is None else member
    if held._tag == NAMED_TUPLE and is_named_tuple(cls) and set(cls._fields) == held.fields.keys():  # type: ignore[attr-defined]
        return tuple.__new__(cls, [held.fields[name] for name in cls._fields])  # type: ignore[attr-defined]
    return held


def walk(value: object) -> Iterator[Any]:
    """A value, and all in it but numbers and text, once each. It does not look into Records."""
    seen, unvisited = {id(value): value}, [value]
    while unvisited:
        yield (each := unvisited.pop())
        for part in _parts_of(each):
            if type(part) not in (int, float, str) and id(part) not in seen:
                seen[id(part)] = part
                unvisited.append(part)


def _parts_of(value: Any) -> list[Any]:
    # Not any Mapping, since reading one may run its code.
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset | collections.deque):
        return list(value)
    if isinstance(value, Record):
        return []
    is_open = type(value) in NAMESPACES or has_inner_tensors(value) or is_plain(value)
    return list(attributes_of(value).values()) if is_open else []


def has_inner_tensors(value: object) -> bool:
    """Whether it follows PyTorch's protocol for a tensor whose data is in other tensors."""
    return hasattr(type(value), "__tensor_flatten__")


def classes_of(value: object) -> Iterator[type]:
    """The classes of a value and its parts, as far as a Record can stand for them."""
    return (type(each) for each in walk(value) if has_inner_tensors(each) or record_of(each))


def classes_in(get_live: Callable[[], object]) -> FindClass:
    """Finds the classes of a live value and its parts."""
    return finder_of(lambda: classes_of(get_live()))


def finder_of(get_classes: Callable[[], Iterable[type]]) -> FindClass:
    """Most loads never ask for a class, and so never look."""

    @functools.cache
    def by_name() -> dict[str, type]:
        return {full_name(cls): cls for cls in get_classes()}

    def find(name: str) -> type | None:
        if name in by_name() or imported_class(name) is not None:
            return by_name().get(name)
        # A class's module changes when its script is imported instead of run, or is renamed.
        moved = [cls for cls in by_name().values() if name.endswith(f".{cls.__qualname__}")]
        return moved[0] if len(moved) == 1 else None

    return functools.cache(find)
