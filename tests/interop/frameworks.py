"""Calls into each framework's environment. As a script, it has them write the fixtures."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
FIXTURES = HERE.parent / "fixtures"
PACKAGES = {
    "ort": "onnxruntime-training-cpu",
    "tensorflow": "tensorflow-cpu",
    "paddle": "paddlepaddle",
}
OLD_PADDLE_PROGRAMS = {"FLAGS_enable_pir_api": "0"}


def call(framework, function, *arguments, env=None):
    """Runs a function of in_FRAMEWORK.py, which must succeed."""
    python = Path(os.environ["CKPTDB_FRAMEWORKS"], PACKAGES[framework], "bin", "python")
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(
            [python, HERE / f"in_{framework}.py", function, *arguments],
            cwd=scratch,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr[-4000:]


if __name__ == "__main__":
    import in_torch

    with tempfile.TemporaryDirectory() as scratch:
        fresh = Path(scratch, "fixtures")
        for name in (*PACKAGES, "torch"):
            (fresh / name).mkdir(parents=True)
        in_torch.write(fresh / "torch")
        for name in PACKAGES:
            call(name, "write", fresh / name)
        call("paddle", "write_programs", fresh / "paddle" / "pdmodel", env=OLD_PADDLE_PROGRAMS)
        shutil.rmtree(FIXTURES, ignore_errors=True)
        shutil.move(fresh, FIXTURES)
