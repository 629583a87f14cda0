"""Generators: a program's own, and the global ones of Python, NumPy and PyTorch."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch


class Access(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


def access_to(generator: object) -> Access | None:
    """None unless it is a generator."""
    if isinstance(generator, torch.Generator | np.random.RandomState):
        return Access(generator.get_state, generator.set_state)
    if isinstance(generator, random.Random):
        return Access(generator.getstate, generator.setstate)
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return Access(lambda: bits.state, lambda state: setattr(bits, "state", state))
    return None


def global_state() -> dict[str, Any]:
    state = {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
    }
    # Asking would start CUDA in a program that does not use it.
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state_all()
    return state


def set_global_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if "cuda" in state:
        torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])
