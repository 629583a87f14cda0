"""Seeded random trees and slices, with NumPy as the reference."""

import math
import random
from collections import OrderedDict

import numpy as np
import pytest
import torch
from helpers import assert_same

import ckptdb

DTYPES = ["?", "i1", "u2", ">i4", "f2", "f4", ">f8", "c8", ">c16"]
SCALARS = [None, True, 0, -1, 25, "25", 2**80, 1.5, "", "a", "a/b", "a.b", "%", "é", b"", b"\xff"]


def random_array(rng, most_items):
    rank = rng.randrange(5)
    longest = round(most_items ** (1 / max(rank, 1)))
    shape = [rng.choice([1, 2, rng.randint(0, longest), longest, longest]) for _ in range(rank)]
    values = np.random.default_rng(rng.getrandbits(32)).integers(0, 100, shape)
    array = np.array(values, rng.choice(DTYPES))
    if rank and rng.random() < 0.3:
        array[: len(array) * 2 // 3] = 0
    if rng.random() < 0.5:
        array = array.transpose(rng.sample(range(rank), rank))
        array = array[(*(slice(None, None, rng.choice([1, 1, -1, 2])) for _ in shape), ...)]
    return array


def random_tree(rng, depth, made):
    choice = rng.random()
    if made and choice < 0.1:
        return rng.choice(made)
    if depth == 0 or choice < 0.25:
        return rng.choice(SCALARS)
    if choice < 0.45:
        node = random_array(rng, 2000)
    elif choice < 0.55:
        node = torch.from_numpy(random_array(rng, 2000).real.astype("f4", order="C"))
    else:
        children = [random_tree(rng, depth - 1, made) for _ in range(rng.randrange(6))]
        kind = rng.choice([list, tuple, dict, OrderedDict])
        keyed = zip(rng.sample(SCALARS, len(children)), children, strict=True)
        node = kind(keyed if issubclass(kind, dict) else children)
    made.append(node)
    return node


def sharing(tree, seen):
    """For each mutable node in order, which earlier one it is."""
    is_tensor = isinstance(tree, np.ndarray | torch.Tensor)
    if isinstance(tree, list | dict) or (is_tensor and math.prod(tree.shape) > 0):
        yield seen.setdefault(id(tree), len(seen))
    if isinstance(tree, list | tuple | dict):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from sharing(child, seen)


def random_key(rng, shape):
    key = []
    for length in shape[: rng.randint(0, len(shape))]:
        if length and rng.random() < 0.3:
            key.append(rng.randrange(-length, length))
        else:
            start, stop = (rng.choice([None, rng.randint(-length, length)]) for _ in range(2))
            key.append(slice(start, stop, rng.choice([None, 1, 2, -1, -3, rng.randint(1, 500)])))
    if rng.random() < 0.2:
        key.insert(rng.randint(0, len(key)), None)
    return (*key, ...)


@pytest.mark.parametrize("seed", range(10))
def test_random_trees_round_trip(store, seed):
    rng = random.Random(seed)
    trees = [random_tree(rng, 5, []) for _ in range(15)]
    for info, tree in [(store.save(tree), tree) for tree in trees]:
        loaded = store.load(info, mmap=rng.random() < 0.5)
        assert_same(loaded, tree)
        assert list(sharing(loaded, {})) == list(sharing(tree, {}))


@pytest.mark.parametrize("seed", range(10))
def test_random_slices_of_random_versions_equal_numpys(tmp_path, seed):
    rng = random.Random(seed)
    store = ckptdb.open(tmp_path, "a", threads=rng.choice([1, 3]))
    state = {str(n): random_array(rng, 3_000_000) for n in range(4)}
    versions = []
    for _ in range(3):
        versions.append((store.save(state), {name: a.copy() for name, a in state.items()}))
        for array in state.values():
            array[random_key(rng, array.shape)] = rng.randrange(3)
    for info, expected in versions:
        snap = store.snapshot(info)
        assert_same(snap.load(mmap=True), expected)
        for name, array in expected.items():
            for _ in range(15):
                key = random_key(rng, array.shape)
                assert_same(snap.tensor(name)[key], array[key])
