"""LightningCLI takes the model's arguments from `--ckpt_path`, but only if torch.load can read it.

It would pass over a folder without a word, and resume with other hyperparameters. It does this
before any plug-in exists, so the method itself is wrapped.
"""

import dataclasses
import enum
import functools
import os
import tempfile
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch.cli import LightningCLI

from .._errors import UnsupportedError
from .._instances import Record, attributes_of
from ._hyperparameters import loaded, names_left_in
from ._places import try_open

_KEY = "hyper_parameters"


def patch_checkpoint_parsing() -> None:
    usual = LightningCLI._parse_ckpt_path

    @functools.wraps(usual)
    def parse_ckpt_path(cli: Any) -> None:
        command = cli.config.get("subcommand")
        path = cli.config[command].get("ckpt_path") if command else None
        if (snap := try_open(path)) is None:
            usual(cli)
            return
        with snap, tempfile.NamedTemporaryFile(suffix=".ckpt") as file:
            has_any = _KEY in snap._open().tree("", []).keys()  # noqa: SIM118
            given = loaded({_KEY: snap.load(root=_KEY) if has_any else {}})[_KEY]
            _check_code_is_given(given, cli.config[command])
            torch.save({_KEY: _as_arguments(given)}, file.name)
            cli.config[command]["ckpt_path"] = file.name
            try:
                usual(cli)
            finally:
                cli.config[command]["ckpt_path"] = path

    LightningCLI._parse_ckpt_path = parse_ckpt_path


def _check_code_is_given(saved: Mapping[str, Any], config: Any) -> None:
    """A default must not take the place of another class or function."""
    for key, value in saved.items():
        given = repr([config.get(f"{model}.{key}") for model in ("model", "model.init_args")])
        for name in names_left_in(value):
            if name.rpartition(".")[2] not in given:
                raise UnsupportedError(
                    f"the hyperparameter {key!r} held {name}, which a checkpoint cannot rebuild; "
                    f"give it with --model.{key}"
                )


def _as_arguments(value: Any) -> Any:
    """As a config file would have it. What was not stored stays as the command line has it."""
    if isinstance(value, Mapping):
        return {
            key: _as_arguments(item) for key, item in value.items() if not any(names_left_in(item))
        }
    if isinstance(value, Record) and value.args:
        return _as_arguments(value.args[0])
    if isinstance(value, Record) or dataclasses.is_dataclass(value):
        return _as_arguments(value.fields if isinstance(value, Record) else attributes_of(value))
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return list(map(_as_arguments, value)) if isinstance(value, list | tuple) else value
