"""The states that the workloads save."""

import torch

State = dict[str, torch.Tensor]

_WIDTH = 768
_BLOCK = {
    "ln_1": (_WIDTH,),
    "attn.c_attn": (_WIDTH, 3 * _WIDTH),
    "attn.c_proj": (_WIDTH, _WIDTH),
    "ln_2": (_WIDTH,),
    "mlp.c_fc": (_WIDTH, 4 * _WIDTH),
    "mlp.c_proj": (4 * _WIDTH, _WIDTH),
}


def training_state() -> State:
    """The shapes of GPT-2 124M in fp32 with both AdamW moments, filled with noise."""
    layers = {f"h.{n}.{name}": shape for n in range(12) for name, shape in _BLOCK.items()}
    shapes: dict[str, tuple[int, ...]] = {
        "wte.weight": (50257, _WIDTH),
        "wpe.weight": (1024, _WIDTH),
    }
    for name, shape in (layers | {"ln_f": (_WIDTH,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    torch.manual_seed(0)
    return {
        f"{part}.{name}": torch.randn(shape) * 0.02
        for part in ("model", "exp_avg", "exp_avg_sq")
        for name, shape in shapes.items()
    }


def many_tensors(count: int = 100_000) -> State:
    torch.manual_seed(0)
    return {f"experts.{n}.weight": torch.randn(16, 64) for n in range(count)}


def size_of(state: State) -> int:
    return sum(tensor.nbytes for tensor in state.values())


def change_every_value(state: State) -> None:
    for tensor in state.values():
        tensor.mul_(1.001)


def one_percent_of(state: State) -> State:
    """Whole tensors, from the end, that come as near to 1% of the bytes as they can."""
    chosen, room = {}, size_of(state) // 100
    for name, tensor in reversed(state.items()):
        if tensor.nbytes <= room:
            chosen[name] = tensor
            room -= tensor.nbytes
    return chosen
