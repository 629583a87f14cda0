"""Every kind of record and node. fixtures/version-1 holds it, so its values never change."""

import hashlib
import io
from collections import Counter, OrderedDict
from typing import Any, NamedTuple

import numpy as np
import torch
from format_reader import DTYPES
from helpers import run_command

import ckptdb
from ckptdb import _core
from ckptdb._adapter import Adapter
from ckptdb._layout import TensorInfo
from ckptdb._save_options import SaveOptions
from ckptdb.distributed._outline import tree_of

PAGE = 256 * 1024
CONFIG = {"config.json": b'{"width": 64}', "tokenizer/vocabulary.txt": "é\n".encode() * 3000}
PROPERTIES = {"done": True, "epoch": -3, "loss": 0.25, "note": "naïve"}
PROPERTIES |= {"sizes": [1, -2], "rates": [0.5, 1e-9], "labels": ["a", ""]}


def noise(seed, *shape):
    """Like weights, from a generator that no library's version can change."""
    size = 4 * int(np.prod(shape))
    words = np.frombuffer(hashlib.shake_128(seed.encode()).digest(size), "<u4")
    return (words & 0x81FFFFFF | 0x3C000000).view("<f4").reshape(shape)


def trained(step):
    """Dense tensors that drift, and one of two page tables in which a few items change."""
    table = np.zeros(34 * PAGE // 4 + 1200, "f4")
    table[-1200:] = noise("table", 1200)
    table[: 50 * step : 10] = table[-300 : -300 + 10 * step] = step
    table[PAGE] = step // 6
    words = [noise("dense", 2560).view(f"u{width}") for width in (1, 2, 4, 8)]
    dense = [each + each.dtype.type(3 * step) for each in words]
    return {"table": table, "dense": dense, "frozen": noise("frozen", 100)}


def every_value():
    shared, module = [1, 2], OrderedDict(weight=torch.nn.Parameter(torch.ones(2, 3)))
    module._metadata = OrderedDict({"": {"version": 2}})
    keys = [None, True, False, 25, "25", 7, "", "a/b%\n\x7f", b"\xab", 1.5, 1j, np.str_("k")]
    keys += [2**70, -(2**71)]
    matrix = torch.tensor([[0.0, 2.0], [3.0, 0.0]])
    return {
        "scalars": (None, False, True, -(2**63), -(2**100), float("-inf"), "é\udc80", b"\0\xff"),
        "keys": {key: np.full(1, number, "i2") for number, key in enumerate(keys)},
        "shared": shared,
        "again": shared,
        "module": module,
        "tied": module["weight"],
        "python": [Counter(a=2), {3}, frozenset("x"), bytearray(b"ab"), io.BytesIO(b"cd"), 2 - 1j],
        "numpy": [np.float16(1.5), np.empty((0, 3)), np.array(True), noise("turned", 2, 3).T],
        "torch": [torch.Size([2, 3]), torch.bfloat16, torch.device("cpu")],
        "sparse": [matrix.to_sparse(), matrix.to_sparse_csr()],
        "quantized": torch.quantize_per_tensor(matrix, 0.5, 1, torch.qint8),
        "experts": [torch.full((1,), number + 1, dtype=torch.bfloat16) for number in range(100)],
    }


def sharded():
    return {"grid": noise("grid", 6, 10)}


class Commit(NamedTuple):
    state: Any
    parent: int | None
    branch: str
    tags: tuple[str, ...] = ()
    step: int | None = None
    properties: dict[str, Any] = {}  # noqa: RUF012
    attachments: dict[str, bytes] = CONFIG


def history():
    """By id. Snapshot 3 was deleted. 10 has every dtype, so no one framework can load it."""
    return {
        1: Commit(trained(1), None, "main", step=1, properties=PROPERTIES | {"late": 1}),
        2: Commit(trained(2), 1, "main", step=2),
        4: Commit(trained(4), 3, "main", ("compacted",), step=4),
        5: Commit({"packed": noise("packed", 3000)}, 4, "packed", attachments={}),
        6: Commit(every_value(), 4, "values", step=-1),
        7: Commit(sharded(), 4, "sharded"),
        8: Commit({"copied": noise("copied", 5)}, None, "copied", attachments={}),
        9: Commit(trained(5), 4, "main", ("best",), step=5),
        10: Commit(None, 9, "dtypes", step=5),
        11: Commit(trained(6), 9, "main", step=6),
    }


def _save_in_parts(store, state, branch):
    ((name, whole),) = state.items()
    commit, adapter = (
        _core.begin_commit(store._open(), SaveOptions(branch=branch).to_native()),
        Adapter(),
    )
    boxes = {(0, 0): whole[:2], (2, 0): whole[2:, :3], (2, 3): whole[2:, 3:]}
    receipts = [
        _core.write_part(store._open(), commit.ticket(), [(name, at, adapter.describe(box, name))])
        for at, box in boxes.items()
    ]
    info = TensorInfo(name, name, whole.dtype.name, 4, whole.shape, "numpy.ndarray", {})
    commit.publish(tree_of({name: info}), receipts)


def _record_damage(store, data):
    """The page is whole again afterwards, but the catalog still lists it."""
    (path,) = [each for each in (store.path / "segments").iterdir() if data in each.read_bytes()]
    whole = path.read_bytes()
    path.write_bytes(whole.replace(data, bytes(len(data))))
    assert not store.verify().ok
    path.write_bytes(whole)


def write(folder, scratch):
    commits = history()
    with ckptdb.open(scratch / "origin", "a") as origin:
        origin.save(trained(1), step=1, properties=PROPERTIES, attachments=CONFIG)
        ckptdb.remote.push(origin, f"file://{scratch}/bucket")
    ckptdb.remote.pull(f"file://{scratch}/bucket", folder)
    with ckptdb.open(folder, "a") as store, ckptdb.open(scratch / "other", "a") as other:
        for step in (2, 3, 4):
            store.save(trained(step), step=step, tag="compacted")
        store.delete(3)
        store.compact()
        store.annotate(1, {"late": 1})
        store.save(commits[5].state, branch="packed", encoding="packed", attachments={})
        store.save(commits[6].state, branch="values", step=-1)
        _save_in_parts(store, commits[7].state, "sharded")
        other.save(commits[8].state, branch="copied")
        run_command("copy", other.path, folder)
        _record_damage(store, commits[8].state["copied"].tobytes())
        store.save(trained(5), step=5, tag="best")
        with store.edit(branch="dtypes") as tx:
            for name in trained(5):
                del tx[name]
            for dtype, _ in DTYPES[1:]:
                tx._native.create(dtype, dtype, [2], "")
        store.save(trained(6), step=6)
