"""Calls into each framework's environment. As a script, it has them write the fixtures."""

import importlib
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


def write_fixtures():
    """Replaces only the frameworks' own folders. The stores beside them never change."""
    in_this_environment = ("torch", "orbax", "deepspeed")
    with tempfile.TemporaryDirectory() as scratch:
        fresh = Path(scratch)
        for name in (*PACKAGES, *in_this_environment):
            (fresh / name).mkdir()
        for name in in_this_environment:
            importlib.import_module(f"in_{name}").write(fresh / name)
        for name in PACKAGES:
            call(name, "write", fresh / name)
        call("paddle", "write_programs", fresh / "paddle" / "pdmodel", env=OLD_PADDLE_PROGRAMS)
        for folder in list(fresh.iterdir()):
            shutil.rmtree(FIXTURES / folder.name, ignore_errors=True)
            shutil.move(folder, FIXTURES)


if __name__ == "__main__":
    write_fixtures()
