"""A DeepSpeed engine keeps master weights of its own, and copies them over its module's."""

import gc
import sys
from collections.abc import Iterable

import torch

from .._errors import UnsupportedError


def refuse_if_in_an_engine(name: str, parameters: Iterable[torch.Tensor]) -> None:
    engine = getattr(sys.modules.get("deepspeed.runtime.engine"), "DeepSpeedEngine", None)
    if engine is None:
        return
    # A module has no reference to its engine. One that is garbage takes no more steps.
    gc.collect()
    engines = [each for each in gc.get_objects() if issubclass(type(each), engine)]
    managed = {id(parameter) for each in engines for parameter in each.parameters()}
    if any(id(parameter) in managed for parameter in parameters):
        raise UnsupportedError(
            f"{name} belongs to a DeepSpeed engine, whose next step would undo what is loaded; "
            "load it before deepspeed.initialize, or use the engine's own checkpoints"
        )
