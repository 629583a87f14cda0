"""Hyperparameters, which Lightning lets be anything that can be pickled.

Data is stored as it is. A store holds no code, so a class, a function, a module or the like leaves
only a Record of its name, and has to be given again when the checkpoint is loaded. So does a value
that only its class's code can rebuild, though its Record also has its data.
"""

import copyreg
import dataclasses
import functools
import pickle
import re
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from .. import _core, _instances
from .._adapter import Adapter
from .._errors import Error, UnsupportedError
from .._instances import FindClass, Record, full_name

_TYPES = {
    "hyper_parameters": "hparams_type",
    "datamodule_hyper_parameters": "datamodule_hparams_type",
}
_CONFIG = "omegaconf.Container"
"""A Record of this name has the plain content of a config as its field `content`."""


def stored(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The type of a config is left out, since the config itself tells it."""
    return {
        key: _storable(value) if key in _TYPES else value
        for key, value in checkpoint.items()
        if key not in _TYPES.values()
    }


def loaded(checkpoint: dict[str, Any], find_live: FindClass | None = None) -> dict[str, Any]:
    for key in _TYPES.keys() & checkpoint.keys():
        checkpoint[key] = _rebuilt(checkpoint[key], find_live)
        if _is_a_config(checkpoint[key]):
            checkpoint[_TYPES[key]] = type(checkpoint[key])
    return checkpoint


def only_the_name_of(value: Any) -> Record:
    """What is stored in place of code."""
    return Record(full_name(type(value)), args=[_name_of(value)])


def _name_of(code: Any) -> str:
    """Of a class or a function, and for anything else that of its class."""
    return full_name(code if hasattr(code, "__qualname__") else type(code))


def names_left_in(value: Any) -> Iterator[str]:
    """Of all in a loaded value that was not stored."""
    for part in _instances.walk(value):
        if isinstance(part, Record):
            is_a_name = bool(part.args) and isinstance(part.args[0], str)
            yield from part.args[:1] if is_a_name else names_left_in([part.fields, part.args])


def _is_a_config(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("omegaconf"), "Container", ()))


def _is_a_kind_of_dict(cls: type) -> bool:
    """Such as AttributeDict, which has nothing but its items and its attributes."""
    has_more = issubclass(cls, OrderedDict | defaultdict) or hasattr(cls, "__del__")
    return issubclass(cls, dict) and not has_more


def _content_of(config: Any) -> Any:
    """What cannot be resolved, as Hydra's values outside Hydra, becomes a missing value."""
    errors = sys.modules["omegaconf.errors"]

    def item(key: Any) -> Any:
        try:
            value = config[key]
        except errors.OmegaConfBaseException:
            return "???"
        return _content_of(value) if _is_a_config(value) else value

    if isinstance(config, Mapping):
        return {key: item(key) for key in config}
    return [item(at) for at in range(len(config))]


def _storable(value: Any) -> Any:
    if _is_a_config(value):
        return Record(_CONFIG, {"content": _storable(_content_of(value))})
    try:
        _core.Tree.of(value, Adapter())
    except UnsupportedError:
        return _in_parts(value)
    return value


def _in_parts(value: Any) -> Any:
    if type(value) in (dict, OrderedDict, defaultdict):
        return {_storable(key): _storable(item) for key, item in value.items()}
    if _is_a_kind_of_dict(type(value)):
        attributes = _instances.attributes_of(value)
        return Record(full_name(type(value)), _storable(attributes), [_storable(dict(value))])
    if type(value) in (list, tuple):
        return type(value)(map(_storable, value))
    if type(value) in _instances.NAMESPACES:
        return type(value)(**_storable(vars(value)))
    if isinstance(value, functools.partial):
        return Record(full_name(type(value)), _storable(value.keywords), [_name_of(value.func)])
    if dataclasses.is_dataclass(value) and (held := _instances.record_of(value)) is not None:
        return Record(held.type_name, _storable(held.fields))
    if isinstance(value, nn.Module):
        return only_the_name_of(value)
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return value  # The save refuses it, with its path, as torch.save would have.
    return only_the_name_of(value) if callable(value) else _as_pickle_has(value)


def _as_pickle_has(value: Any) -> Record:
    """Its name, and then what it would be built from, if a store can hold all of that."""
    reduce = copyreg.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    held = only_the_name_of(value)
    if isinstance(reduced, str):
        return held
    state, items, pairs = (*reduced[2:], None, None, None)[:3]
    held.args += tuple(each for each in reduced[1] if each is not type(value))
    parts = {"state": state, "items": list(items or ()) or None, "pairs": dict(pairs or ()) or None}
    held.fields = {name: part for name, part in parts.items() if part is not None}
    try:
        _core.Tree.of(held, Adapter())
    except Error:
        return only_the_name_of(value)
    return held


def _rebuilt(value: Any, find_live: FindClass | None) -> Any:
    """Puts configs and kinds of dict in place of their Records."""
    if type(value) is dict:
        return {key: _rebuilt(item, find_live) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_rebuilt(item, find_live) for item in value)
    if type(value) in _instances.NAMESPACES or dataclasses.is_dataclass(type(value)):
        _instances.set_attributes(value, _rebuilt(_instances.attributes_of(value), find_live))
    if not isinstance(value, Record):
        return value
    if value.type_name == _CONFIG:
        return _config_of(value.content)
    value.fields, value.args = _rebuilt((value.fields, value.args), find_live)
    if list(map(type, value.args)) != [dict]:
        return value
    cls: Any = find_live and find_live(value.type_name)
    cls = cls or _instances.imported_class(value.type_name)
    if cls is None or not _is_a_kind_of_dict(cls):
        return value
    dict.update(instance := dict.__new__(cls), value.args[0])
    _instances.set_attributes(instance, value.fields)
    return instance


def _config_of(content: Any) -> Any:
    module = sys.modules.get("omegaconf")
    if module is None or any(isinstance(part, Record) for part in _instances.walk(content)):
        return content
    return module.OmegaConf.create(_as_text(content))


def _as_text(content: Any) -> Any:
    """Escapes interpolations, by which a store could otherwise call any resolver."""
    if type(content) is str:
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", content)
    if isinstance(content, dict):
        return {key: _as_text(item) for key, item in content.items()}
    return list(map(_as_text, content)) if isinstance(content, list | tuple) else content
