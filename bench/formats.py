"""Import and export, beside a conversion through the format's own library and safetensors.

Each conversion runs in a new process, from a warm page cache, and counts until it is durable.
"""

import contextlib
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import stacks
import states
import torch
import torch.distributed.checkpoint as dcp
from distributed import on_ranks
from private_memory import PeakWatch
from states import State
from timing import in_new_process

import ckptdb

_MIB = 2**20


def _to_numpy(state: State) -> dict[str, Any]:
    return {name: tensor.numpy() for name, tensor in state.items()}


def _to_torch(arrays: Any) -> State:
    return {name: torch.from_numpy(np.asarray(arrays[name])) for name in arrays}


def _read_torch(path: Path) -> State:
    state: State = torch.load(path, mmap=True)
    return state


def _write_dcp(state: State, path: Path) -> None:
    dcp.save(state, checkpoint_id=path, no_dist=True)


def _read_dcp(path: Path) -> State:
    entries: Any = dcp.FileSystemReader(path).read_metadata().state_dict_metadata
    state = {name: torch.empty(each.size) for name, each in entries.items()}
    dcp.load(state, checkpoint_id=path, no_dist=True)
    return state


def _write_orbax(state: State, path: Path) -> None:
    import orbax.checkpoint as ocp

    ocp.PyTreeCheckpointer().save(path, _to_numpy(state))


def _read_orbax(path: Path) -> State:
    import orbax.checkpoint as ocp

    return _to_torch(ocp.PyTreeCheckpointer().restore(path))


def _write_gguf(state: State, path: Path) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "gpt2")
    for name, array in _to_numpy(state).items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read_gguf(path: Path) -> State:
    import gguf

    return _to_torch({each.name: each.data for each in gguf.GGUFReader(path).tensors})


def _write_npz(state: State, path: Path) -> None:
    np.savez(path, **_to_numpy(state))


def _read_npz(path: Path) -> State:
    return _to_torch(np.load(path))


def _write_deepspeed(state: State, path: Path) -> None:
    """The engine has a GPT-2 of its own."""
    path.mkdir()
    on_ranks(stacks.save_with_deepspeed, path, 1)


def _read_deepspeed(path: Path) -> State:
    """It gives only the weights, which are a third of what ckptdb imports."""
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    with contextlib.redirect_stdout(sys.stderr):
        weights = get_fp32_state_dict_from_zero_checkpoint(path)
    # safetensors refuses the second name of tied weights.
    return {name: each.detach() for name, each in weights.items() if name != "lm_head.weight"}


class _Format(NamedTuple):
    file: str
    write: Callable[[State, Path], object]
    read: Callable[[Path], State]
    library: str = "torch"
    """Imported before the clock starts."""
    is_exported: bool = True


_FORMATS = {
    "torch.save": _Format("state.pt", torch.save, _read_torch),
    "DCP": _Format("dcp", _write_dcp, _read_dcp, is_exported=False),
    "DeepSpeed": _Format("deepspeed", _write_deepspeed, _read_deepspeed, "deepspeed", False),
    "Orbax": _Format("orbax", _write_orbax, _read_orbax, "orbax.checkpoint", False),
    "GGUF": _Format("state.gguf", _write_gguf, _read_gguf, "gguf"),
    "NumPy": _Format("state.npz", _write_npz, _read_npz),
}
_STATES: dict[str, Callable[[], State]] = {
    "the state": states.training_state,
    "one 5 GB tensor": lambda: {"table": states.table_of(5 * 10**9)},
}


def _write_source(name: str, state_name: str, folder: Path) -> None:
    torch.manual_seed(0)
    _FORMATS[name].write(_STATES[state_name](), folder / _FORMATS[name].file)


def _convert(name: str, job: str, folder: Path) -> tuple[float, int]:
    """The time and the private memory. An export starts from what its side's import wrote."""
    kind = _FORMATS[name]
    __import__(kind.library)
    store, plain, out = folder / "ours/store", folder / "theirs/plain", folder / "out" / kind.file
    os.sync()
    watch, start = PeakWatch(), time.perf_counter()
    with watch:
        if job == "our import":
            ckptdb.import_file(folder / kind.file, store)
        elif job == "their import":
            safetensors.torch.save_file(kind.read(folder / kind.file), plain)
        elif job == "our export":
            ckptdb.export_file(ckptdb.open(store).snapshot(), out, root="model")
        else:
            kind.write(safetensors.torch.load_file(plain), out)
        os.sync()
    return time.perf_counter() - start, watch.growth


def _check(name: str, folder: Path, job: str) -> None:
    """Ours must have the values that the library reads from the source."""
    kind = _FORMATS[name]
    if job == "our export":
        found = kind.read(folder / "out" / kind.file)
    else:
        state = ckptdb.open(folder / "ours/store", framework="torch").load(mmap=True)
        found = state.get("model", state)
    for key, expected in safetensors.torch.load_file(folder / "theirs/plain").items():
        if not torch.equal(found[key], expected):
            raise AssertionError(f"after {job} of {name}, {key} differs")


def _compare(name: str, verb: str, folder: Path, rounds: int) -> str:
    runs: dict[str, list[tuple[float, int]]] = {"their": [], "our": []}
    for number in range(rounds):
        for side, measured in runs.items():
            written = folder / ("out" if verb == "export" else f"{side}s")
            shutil.rmtree(written, ignore_errors=True)
            written.mkdir()
            measured.append(in_new_process(_convert, name, f"{side} {verb}", folder))
        if number == 0:
            in_new_process(_check, name, folder, f"our {verb}")
    theirs, ours = (statistics.median(seconds for seconds, _ in each) for each in runs.values())
    their_peak, our_peak = (max(peak for _, peak in each) / _MIB for each in runs.values())
    return f"{ours * 1e3:.0f} | {theirs / ours:.2f} | {our_peak:.0f} | {their_peak:.0f}"


def formats(folder: Path, rounds: int) -> None:
    os.environ["DS_ACCELERATOR"] = "cpu"
    print("\n### Import and export\n")
    print("| | ckptdb, ms | The library's time over ckptdb's | MiB | The library's MiB |")
    print("|---|--:|--:|--:|--:|")
    for number, state_name in enumerate(_STATES):
        for name, kind in _FORMATS.items():
            if name == "DeepSpeed" and number > 0:
                continue
            (own := folder / "each").mkdir()
            in_new_process(_write_source, name, state_name, own)
            for verb in ("import", "export") if kind.is_exported else ("import",):
                row = _compare(name, verb, own, min(rounds, 3))
                print(f"| {verb.title()} {name}, {state_name} | {row} |", flush=True)
            shutil.rmtree(own)
