"""Writes two small checkpoints with Orbax. It runs in the tests' own environment."""

import numpy as np
import orbax.checkpoint as ocp


def write(folder):
    tree = {"w": np.arange(600, dtype=np.float32).reshape(20, 30), "rest": [1, "text", None]}
    chunks = {"w": ocp.SaveArgs(chunk_byte_size=1200), "rest": [ocp.SaveArgs()] * 2 + [None]}
    for name, is_database in [("ocdbt", True), ("files", False)]:
        handler = ocp.PyTreeCheckpointHandler(use_ocdbt=is_database, use_zarr3=not is_database)
        ocp.Checkpointer(handler).save(folder / name, ocp.args.PyTreeSave(tree, save_args=chunks))
        (folder / name / "commit_success.txt").unlink(missing_ok=True)  # It has the folder's path.
