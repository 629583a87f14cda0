"""What the tests of each foreign format share."""

import shutil

import numpy as np
import pytest
from helpers import ROOT, bits, files_of

import ckptdb

FIXTURES = ROOT / "tests" / "fixtures"


def imported(store, source, **options):
    return store.snapshot(ckptdb.import_file(source, store, **options))


def exported(store, state, file, **options):
    """Saves a state, and exports it."""
    ckptdb.export_file(store.snapshot(store.save(state)), file, **options)
    return file


def shapes_of(snap, root="model"):
    under = f"{root}/" if root else ""
    return {
        name.removeprefix(under): snap.tensor(name).shape
        for name in snap.names()
        if name.startswith(under)
    }


def bits_of(tensors):
    return {name: bits(tensor) for name, tensor in tensors.items()}


def noted(name):
    """The values that the framework itself had when it wrote a fixture."""
    with np.load(FIXTURES / name) as values:
        return bits_of(values)


def copy_of(name, tmp_path):
    return shutil.copytree(FIXTURES / name, tmp_path / "source")


def contents_of(folder):
    return {str(path.relative_to(folder)): data for path, data in files_of(folder).items()}


def assert_import_refused(source, tmp_path, error, cause, **options):
    with pytest.raises(error, match=cause) as refusal:
        ckptdb.import_file(source, tmp_path / "untouched", **options)
    assert not (tmp_path / "untouched").exists()
    return str(refusal.value)


def assert_export_refused(snap, destination, cause, **options):
    before = set(destination.parent.iterdir())
    with pytest.raises(ckptdb.UnsupportedError, match=cause):
        ckptdb.export_file(snap, destination, **options)
    assert set(destination.parent.iterdir()) == before


def assert_truncations_refused(file, source, tmp_path, format, *, lengths=None):
    """Each gives an error that names the file."""
    whole = file.read_bytes()
    for length in lengths or range(0, len(whole), 1 + len(whole) // 100):
        file.write_bytes(whole[:length])
        assert_import_refused(source, tmp_path, ckptdb.CorruptionError, file.name, format=format)
    file.write_bytes(whole)
