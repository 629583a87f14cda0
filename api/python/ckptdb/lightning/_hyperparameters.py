"""Hyperparameters, which Lightning lets be anything that can be pickled.

Data is stored as it is. A store holds no code, so a class, a function, a module or the like leaves
only a Record of its name, and has to be given again when the checkpoint is loaded.
"""

import dataclasses
import functools
import pickle
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from .. import _core, _instances
from .._adapter import Adapter
from .._errors import UnsupportedError
from .._instances import Record, full_name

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


def loaded(checkpoint: dict[str, Any]) -> dict[str, Any]:
    for key in _TYPES.keys() & checkpoint.keys():
        checkpoint[key] = _with_configs(checkpoint[key])
        if _is_a_config(checkpoint[key]):
            checkpoint[_TYPES[key]] = type(checkpoint[key])
    return checkpoint


def name_of(code: Any) -> str:
    """Of a class or a function, and for anything else that of its class."""
    return full_name(code if hasattr(code, "__qualname__") else type(code))


def names_left_in(value: Any) -> Iterator[str]:
    """Of all in a loaded value that was not stored."""
    for part in _instances.walk(value):
        if isinstance(part, Record):
            is_a_name = len(part.args) == 1 and isinstance(part.args[0], str)
            yield from part.args if is_a_name else names_left_in(part.fields)


def _is_a_config(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("omegaconf"), "Container", ()))


def _storable(value: Any) -> Any:
    if _is_a_config(value):
        content = sys.modules["omegaconf"].OmegaConf.to_container(value, resolve=True)
        return Record(_CONFIG, {"content": _storable(content)})
    try:
        _core.Tree.of(value, Adapter(to_fill=False))
    except UnsupportedError:
        return _in_parts(value)
    return value


def _in_parts(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _storable(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_storable, value))
    if type(value) in _instances.NAMESPACES:
        return type(value)(**_storable(vars(value)))
    if isinstance(value, functools.partial):
        return Record(full_name(type(value)), _storable(value.keywords), [name_of(value.func)])
    if dataclasses.is_dataclass(value) and (held := _instances.record_of(value)) is not None:
        return Record(held.type_name, _storable(held.fields))
    try:
        if not isinstance(value, nn.Module):
            pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return value  # The save refuses it, with its path, as torch.save would have.
    return Record(full_name(type(value)), args=[name_of(value)])


def _with_configs(value: Any) -> Any:
    if isinstance(value, Record) and value.type_name == _CONFIG:
        module = sys.modules.get("omegaconf")
        if module is None or any(isinstance(p, Record) for p in _instances.walk(value.content)):
            return value.content
        return module.OmegaConf.create(_as_text(value.content))
    if type(value) is dict:
        return {key: _with_configs(item) for key, item in value.items()}
    return type(value)(map(_with_configs, value)) if type(value) in (list, tuple) else value


def _as_text(content: Any) -> Any:
    """Escapes interpolations, by which a store could otherwise call any resolver."""
    if isinstance(content, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", content)
    if isinstance(content, dict):
        return {key: _as_text(item) for key, item in content.items()}
    return list(map(_as_text, content)) if isinstance(content, list | tuple) else content
