"""The states that the workloads save."""

import itertools
from pydoc_data import topics
from typing import Any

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


def as_model_and_optimizer(state: State) -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    """A tree of modules and its AdamW, over the very memory of training_state()."""
    model = torch.nn.Module()
    for name in (key.removeprefix("model.") for key in state if key.startswith("model.")):
        *path, leaf = name.split(".")
        owner = model
        for part in path:
            if not hasattr(owner, part):
                owner.add_module(part, torch.nn.Module())
            owner = getattr(owner, part)
        owner.register_parameter(leaf, torch.nn.Parameter(state[f"model.{name}"]))
    optimizer = torch.optim.AdamW(model.parameters())
    for name, parameter in model.named_parameters():
        moments = {slot: state[f"{slot}.{name}"] for slot in ("exp_avg", "exp_avg_sq")}
        optimizer.state[parameter] = {"step": torch.tensor(1.0), **moments}
    return model, optimizer


def many_tensors(count: int = 100_000) -> State:
    torch.manual_seed(0)
    return {f"experts.{n}.weight": torch.randn(16, 64) for n in range(count)}


def size_of(state: State) -> int:
    return sum(tensor.nbytes for tensor in state.values())


def change_every_value(state: State) -> None:
    for tensor in state.values():
        tensor.mul_(1.01 if tensor.dtype == torch.bfloat16 else 1.001)


def one_percent_of(state: State) -> State:
    """Whole tensors, from the end, that come as near to 1% of the bytes as they can."""
    chosen, room = {}, size_of(state) // 100
    for name, tensor in reversed(state.items()):
        if tensor.nbytes <= room:
            chosen[name] = tensor
            room -= tensor.nbytes
    return chosen


def change_one_element_in_100(state: State) -> None:
    for tensor in state.values():
        chosen = torch.randint(tensor.numel(), (tensor.numel() // 100,))
        tensor.view(-1)[chosen] = (torch.randn(len(chosen)) * 0.02).to(tensor.dtype)


def table_of(size: int) -> torch.Tensor:
    """An embedding table with rows of 256 bytes."""
    return torch.rand(size // 256, 64)


def change_rows(table: torch.Tensor, count: int) -> None:
    table[torch.randint(len(table), (count,))] += torch.randn(count, 64)


class FineTuning:
    """distilgpt2 from the hub, learning Python's reference manual with AdamW."""

    NAME = "distilbert/distilgpt2"

    def __init__(
        self, dtype: torch.dtype, rate: float, tokens: int = 64, skipped_batches: int = 0
    ) -> None:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        torch.manual_seed(0)
        self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(self.NAME, dtype=dtype)
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(self.NAME)
        text = tokenizer("\n".join(topics.topics.values()), return_tensors="pt").input_ids[0]
        self._batches = itertools.cycle(text.split(tokens)[skipped_batches:-1])
        self.optimizer = torch.optim.AdamW(self.model.train().parameters(), lr=rate)

    def add_lora(self) -> None:
        """Freezes the model, and trains adapters of rank 8 on its attention instead."""
        import peft

        self.model = peft.get_peft_model(self.model, peft.LoraConfig(r=8, fan_in_fan_out=True))
        trained = [each for each in self.model.parameters() if each.requires_grad]
        self.optimizer = torch.optim.AdamW(trained, lr=self.optimizer.defaults["lr"])

    def weights(self) -> State:
        return {name: tensor.detach() for name, tensor in self.model.named_parameters()}

    def moments(self) -> State:
        return {
            f"{slot}.{name}": self.optimizer.state[parameter][slot]
            for slot in ("exp_avg", "exp_avg_sq")
            for name, parameter in self.model.named_parameters()
        }

    def step(self) -> None:
        batch = next(self._batches)[None]
        self.optimizer.zero_grad()
        self.model(batch, labels=batch).loss.backward()
        self.optimizer.step()


def count_changed(before: State, after: State) -> int:
    return sum(int((before[name] != tensor).sum()) for name, tensor in after.items())
