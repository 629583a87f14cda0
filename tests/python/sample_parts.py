"""A commit of four writers, which has a table of parts.

fixtures/parts holds it, so its values never change.
"""

from sample_store import noise

import ckptdb
from ckptdb import _core
from ckptdb._adapter import Adapter
from ckptdb._layout import TensorInfo
from ckptdb._save_options import SaveOptions
from ckptdb.distributed._outline import tree_of

WRITERS = 4
STATE = {name: noise(name, 1024).view("u1").reshape(WRITERS, -1) for name in ("a", "b")}


def write(folder):
    """Each writer has a row of each tensor."""
    outline = {
        name: TensorInfo(name, name, "uint8", 1, each.shape, "numpy.ndarray", {})
        for name, each in STATE.items()
    }
    with ckptdb.open(folder, "a") as store:
        commit = _core.begin_commit(store._open(), SaveOptions().to_native())

        def write_row(row):
            parts = [
                (name, (row, 0), Adapter().describe(each[row : row + 1], name))
                for name, each in STATE.items()
            ]
            return _core.write_part(store._open(), commit.ticket(), parts)

        commit.publish(tree_of(outline), [write_row(row) for row in range(WRITERS)])
