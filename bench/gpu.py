"""Saves from a GPU, and restores onto one. tools/gpu/bundle packs these workloads."""

import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import states
import torch
from contenders import Ckptdb, Contender, Safetensors, TorchSave
from distributed import NoWriter
from savers import Checkpointer, Overlapped, Run, Saver
from speed import require_equal
from states import State
from timing import race
from torch.cuda import synchronize
from yardsticks import Yardstick

import ckptdb
from ckptdb import _core
from ckptdb._adapter import Adapter
from ckptdb._save_options import SaveOptions

DEVICE = "cuda:0"
WIDTH = 4096
"""Of each square matrix, which in bf16 takes 32 MiB."""


def _matrices(count: int) -> State:
    return {
        f"layers.{number}.weight": torch.randn(WIDTH, WIDTH, dtype=torch.bfloat16, device=DEVICE)
        for number in range(count)
    }


def _race(
    title: str, contenders: list[Any], timed: Callable[[Any], object], **options: Any
) -> None:
    """Each contender starts on an idle device, and its time ends when the device is idle again."""
    before = options.pop("before", lambda _: None)

    def get_ready(contender: Contender) -> None:
        before(contender)
        synchronize(DEVICE)

    def run(contender: Contender) -> None:
        timed(contender)
        synchronize(DEVICE)

    card = torch.cuda.get_device_name(DEVICE) if torch.cuda.is_available() else DEVICE
    race(f"{title}, on {card}", contenders, run, before=get_ready, **options)


class _Copy(Yardstick):
    """Between the state and other memory that is already there."""

    has_values = False

    def __init__(self, parent: Path, name: str, state: State, **placement: Any) -> None:
        self.name = name
        super().__init__(parent)
        self._copies = [torch.empty_like(tensor, **placement) for tensor in state.values()]

    def write(self, state: State) -> None:
        for copy, tensor in zip(self._copies, state.values(), strict=True):
            copy.copy_(tensor, non_blocking=True)

    def restore(self, target: State) -> None:
        for copy, tensor in zip(self._copies, target.values(), strict=True):
            tensor.copy_(copy, non_blocking=True)


def _pinned_copy(parent: Path, state: State) -> _Copy:
    return _Copy(parent, "pinned copy", state, device="cpu", pin_memory=torch.cuda.is_available())


class _Hashing(Ckptdb):
    digests: list[bytes]

    def write(self, state: State) -> None:
        adapter, store = Adapter(), ckptdb.open(self.folder, "a")._open()
        parts: Any = [(name, (0, 0), adapter.describe(each, name)) for name, each in state.items()]
        staged = _core.stage_parts(store, parts, SaveOptions().to_native())
        self.digests = staged.digests(list(range(len(parts))))


def hashing(folder: Path, rounds: int) -> None:
    """A copy reads and writes each byte, so a third of the bandwidth is 1.5 times a copy's time."""
    state = {str(number): torch.cat(list(_matrices(32).values())) for number in range(12)}
    contenders = [ours := _Hashing(folder), _Copy(folder, "copy on the device", state)]
    title = f"Hash {states.size_of(state) / 1e9:.1f} GB"
    _race(title, contenders, lambda each: each.write(state), rounds=4 * rounds)
    from_device, name = ours.digests, list(state)[-1]
    ours.write({name: state[name].cpu()})
    if from_device[-1:] != ours.digests:
        raise AssertionError("the device's hashes are not the host's")


class _DcpStaging(Saver):
    """It keeps its pinned buffers, and writes no file, which spares it any wait for the disk."""

    name = "DCP async_save"
    _pending: Any = None

    @functools.cached_property
    def _writer(self) -> NoWriter:
        return NoWriter(self.folder, cache_staged_state_dict=torch.cuda.is_available())

    def start(self) -> None:
        from torch.distributed.checkpoint.state_dict_saver import async_save

        self._pending = async_save(
            self.run.state_dicts(), storage_writer=self._writer, no_dist=True
        )

    def finish(self) -> None:
        if self._pending is not None:
            self._pending.result()


def _run_over(frozen: State, trained: State) -> Run:
    model = torch.nn.Module()
    model.frozen = torch.nn.ParameterList(frozen.values()).requires_grad_(False)
    model.trained = (learned := torch.nn.ParameterList(trained.values()))
    optimizer = torch.optim.AdamW(learned)
    for parameter in learned:
        parameter.grad = torch.randn_like(parameter)
    return Run(model, optimizer)


def _race_blocked(title: str, run: Run, savers: list[Any], rounds: int) -> None:
    def before(_: object) -> None:
        for saver in savers:
            saver.finish()
        run.objects["optimizer"].step()

    _race(title, savers, lambda saver: saver.start(), rounds=rounds, before=before)
    before(None)


def adapters(folder: Path, rounds: int) -> None:
    base = _matrices(417)
    low_rank = {str(number): torch.randn(WIDTH, 8, device=DEVICE) for number in range(256)}
    run = _run_over(base, low_rank)
    ours = Checkpointer(folder, run)
    ours.start()
    ours.finish()
    first = ours.ck.stats
    # It shares the store, so that the base is written only once.
    savers = [ours, Overlapped(folder, run, store=ours.ck.store), _DcpStaging(folder, run)]
    size = states.size_of(base)
    _race_blocked(f"Blocked by a save of adapters on {size / 1e9:.0f} GB", run, savers, rounds)
    stats, change = ours.ck.stats, 3 * states.size_of(low_rank)
    moved = (stats.bytes_from_device - first.bytes_from_device) / (stats.saves - first.saves)
    print(f"\nEach save moved {moved:,.0f} bytes, for a change of {change:,} in {size:,}.")


class _Blocking(Saver):
    """A contender that holds up training until its file is in the page cache."""

    def __init__(self, parent: Path, run: Run, contender: Contender, state: State) -> None:
        self.name, self.is_peer, self.is_limit = (
            contender.name,
            contender.is_peer,
            contender.is_limit,
        )
        super().__init__(parent / "blocking", run)
        self._contender, self._state = contender, state

    def start(self) -> None:
        self._contender.write(self._state)

    def finish(self) -> None:
        self._contender.start_afresh()


def _shared_memory() -> int:
    """The driver maps pinned memory as shared."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("RssShmem:")[2].split()[0]) if "RssShmem" in status else 0


def save(folder: Path, rounds: int) -> None:
    state = _matrices(120)
    before, start = _shared_memory(), time.perf_counter()
    ckptdb.open(folder / "first", "a").save(torch.ones(1, device=DEVICE))
    seconds, pinned = time.perf_counter() - start, _shared_memory() - before
    print(f"\nThe first use took {seconds:.2f} s, and {pinned / 2**20:.0f} MiB of shared memory.")

    run = _run_over({}, state)
    run.objects["optimizer"] = torch.optim.SGD(run.objects["model"].parameters(), lr=0.5)
    whole = [_pinned_copy(folder, state), Safetensors(folder), TorchSave(folder)]
    savers = [Checkpointer(folder, run), _DcpStaging(folder, run)]
    savers += [_Blocking(folder, run, each, state) for each in whole]
    title = f"Blocked by a save of {states.size_of(state) / 1e9:.0f} GB, all changed"
    _race_blocked(title, run, savers, rounds)


class _SafetensorsToDevice(Safetensors):
    """As the next one, it makes new tensors, which spares it a copy into the target."""

    def restore(self, target: State) -> None:
        from safetensors.torch import load_file

        target.update(load_file(self.file, device=DEVICE))


class _FastSafetensors(Safetensors):
    name = "fastsafetensors"

    def restore(self, target: State) -> None:
        from fastsafetensors import fastsafe_open

        with fastsafe_open([str(self.file)], nogds=True, device=DEVICE) as file:
            target.update({name: file.get_tensor(name) for name in target})


def restore(folder: Path, rounds: int) -> None:
    state, target = _matrices(120), dict[str, torch.Tensor]()
    kinds = Ckptdb, _SafetensorsToDevice, _FastSafetensors, TorchSave
    contenders = [*(kind(folder) for kind in kinds), _pinned_copy(folder, state)]
    for contender in contenders:
        contender.write(state)

    def clear(_: Contender) -> None:
        target.update({name: torch.zeros_like(tensor) for name, tensor in state.items()})

    os.sync()
    _race(
        f"Restore {states.size_of(state) / 1e9:.0f} GB to the device, warm",
        contenders,
        lambda contender: contender.restore(target),
        rounds=2 * rounds,
        before=clear,
        check=lambda _: require_equal(target, state),
    )
