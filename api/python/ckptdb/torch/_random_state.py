"""The global generators of Python, NumPy and PyTorch."""

import random
from typing import Any

import numpy.random  # Now, since a signal's handler that saves could interrupt a lazy import.
import torch


def global_state() -> dict[str, Any]:
    state = {
        "python": random.getstate(),
        "numpy": numpy.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
    }
    # Asking would start CUDA in a program that does not use it.
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state_all()
    return state


def set_global_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    numpy.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if for_devices := "cuda" in state and state["cuda"][: torch.cuda.device_count()]:
        # When CUDA starts it applies the last seed, over any state that was set before that.
        torch.cuda.init()
        torch.cuda.set_rng_state_all(for_devices)
