"""The memory that each operation takes beyond the caller's tensors, in a fresh process each."""

import shutil
from collections.abc import Callable
from pathlib import Path

import states
import torch
from private_memory import status
from states import State
from timing import in_new_process

import ckptdb

_MIB = 2**20

STATES: dict[str, Callable[[], State]] = {
    "training state": states.training_state,
    "one transposed 4 GiB tensor": lambda: {"table": torch.rand(32, 2**25).T},
    "100,000 tensors": states.many_tensors,
}
OPERATIONS = [
    "save",
    "save again",
    "restore",
    "export",
    "import",
    "verify",
    "map and read",
    "compact",
]


def _measure(folder: Path, state_name: str, operation: str) -> int:
    needs_state = operation in ("save", "save again", "restore")
    state = STATES[state_name]() if needs_state else {}
    store, file = ckptdb.open(folder / "store", "a"), folder / "state.safetensors"
    if operation == "map and read":
        # Mapped pages are the page cache's, so only the private ones count.
        torch.ones(10**6).sum()
        start = status("RssAnon")
        mapped = ckptdb.open(folder / "imported", framework="torch").load(mmap=True)["model"]
        for tensor in mapped.values():
            tensor.sum()
        return status("RssAnon") - start
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    start = status("VmRSS")
    if operation == "restore":
        store.snapshot().load_into(state)
    elif operation == "verify":
        store.verify()
    elif operation == "compact":
        store.compact()
    elif operation == "export":
        ckptdb.export_file(store.snapshot(), file)
    elif operation == "import":
        ckptdb.import_file(file, folder / "imported")
    else:
        store.save(state)
    return status("VmHWM") - start


def _train_on(folder: Path, state_name: str) -> None:
    state = STATES[state_name]()
    for _ in range(2):
        states.change_every_value(state)
        ckptdb.open(folder / "store", "a").save(state)


def memory(folder: Path, rounds: int) -> None:
    print("\n### Peak memory beyond the caller's tensors, MiB\n")
    print(f"| | {' | '.join(OPERATIONS)} |\n|---|{'--:|' * len(OPERATIONS)}")
    for state_name in STATES:
        peaks = []
        for operation in OPERATIONS:
            if operation == "compact":
                in_new_process(_train_on, folder / "each", state_name)
            peaks.append(in_new_process(_measure, folder / "each", state_name, operation))
        print(
            f"| {state_name} | {' | '.join(f'{peak / _MIB:.0f}' for peak in peaks)} |", flush=True
        )
        shutil.rmtree(folder / "each")
