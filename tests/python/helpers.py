import contextlib
import fcntl
import io
import os
import shutil
import struct
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import fsspec
import numpy as np
import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
COMMAND = Path(sysconfig.get_path("scripts")) / "ckptdb"


def bits(tensor):
    """The row-major, little-endian bytes of a tensor or array."""
    if isinstance(tensor, np.ndarray):
        return tensor.astype(tensor.dtype.newbyteorder("=")).tobytes()
    plain = tensor.detach().resolve_conj().resolve_neg()
    as_integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32}.get(plain.element_size())
    return (plain.view(as_integers) if as_integers else plain).numpy().tobytes()


def assert_same(found, expected):
    """The same types, order and bits, all the way down."""
    assert type(found) is type(expected)
    if isinstance(expected, torch.Tensor) and expected.layout != torch.strided:
        assert found.layout == expected.layout
        assert_same(found.to_dense(), expected.to_dense())
    elif isinstance(expected, torch.Tensor) and expected.is_quantized:
        assert found.dtype == expected.dtype
        assert torch.equal(found, expected)
    elif isinstance(expected, io.BytesIO):
        assert found.getvalue() == expected.getvalue()
    elif isinstance(expected, torch.Tensor | np.ndarray):
        is_array = isinstance(expected, np.ndarray)
        assert found.dtype == (expected.dtype.newbyteorder("=") if is_array else expected.dtype)
        assert found.shape == expected.shape
        has_same_bits = bits(found) == bits(expected)
        assert has_same_bits
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for found_item, expected_item in zip(found, expected, strict=True):
            assert_same(found_item, expected_item)
    elif isinstance(expected, np.generic):
        assert found.tobytes() == expected.tobytes()
    elif isinstance(expected, float | complex):
        assert struct.pack("dd", found.real, found.imag) == struct.pack(
            "dd", expected.real, expected.imag
        )
    else:
        assert found == expected


def _objects():
    return fsspec.filesystem("s3", use_listings_cache=False)


def files_of(place):
    """Every file below a folder or a URL, with its content."""
    if str(place).startswith("s3://"):
        return {Path(name): _objects().cat_file(name) for name in _objects().find(place)}
    return {path: path.read_bytes() for path in Path(place).rglob("*") if path.is_file()}


def is_mapped_from(store, tensor):
    folder = os.environ["CKPTDB_CACHE"] if isinstance(store.path, str) else str(store.path)
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if folder in line]
    return any(int(start, 16) <= tensor.data_ptr() < int(end, 16) for start, end in spans)


def rot(store, tensor):
    """Flips a bit of a tensor that is stored raw, in each segment that has its first bytes."""
    start, found = bits(tensor)[:64], 0
    for segment, content in files_of(f"{store}/segments").items():
        if (offset := content.find(start)) < 0:
            continue
        if str(store).startswith("s3://"):
            rotten = bytearray(content)
            rotten[offset + 9] ^= 1
            _objects().pipe_file(str(segment), bytes(rotten))
            shutil.rmtree(os.environ["CKPTDB_CACHE"], ignore_errors=True)
        else:
            flip_bit(segment, offset + 9)
        found += 1
    assert found


def flip_bit(path, offset):
    """In place, so that every hard link has it."""
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)


def python_command(script, *arguments):
    return [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]


def run_python(script, *arguments, **options):
    """Runs a script in a new process, which must succeed, and returns what it printed."""
    done = subprocess.run(
        python_command(script, *arguments), capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_command(*arguments, status=0):
    done = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == status, done.stderr
    return done


def public_file(name):
    """A file that another project published, if a copy lies beside this checkout."""
    path = ROOT.parent / "shared" / "fixtures" / name
    if not path.exists():
        pytest.skip(f"the public test file {name} is not here")
    return path


@contextlib.contextmanager
def held_writers(store):
    """Takes the store's lock as a reader, so that no save can begin to write."""

    def set_lock(kind):
        fcntl.fcntl(file, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", kind, 0, 1, 1, 0))

    with open(store.path / "lock", "rb") as file:
        set_lock(fcntl.F_RDLCK)
        try:
            yield
        finally:
            set_lock(fcntl.F_UNLCK)
