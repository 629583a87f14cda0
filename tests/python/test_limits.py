"""What is at a stated limit is kept, and what is past it is refused."""

import numpy as np
import pytest
import torch
from helpers import assert_same, files_of, run_python

import ckptdb

pytestmark = pytest.mark.slow


def nested(depth):
    state = []
    for _ in range(depth):
        state = [state]
    return state


def test_what_is_at_the_limits_is_kept(store):
    state = {"x" * 4096: torch.ones([1] * 64), "": np.ones(1), "deep": nested(255)}
    info = store.save(state, tag="é" * 2048, properties={"text": "x" * 16_000_000})
    loaded = store.load(info.tags[0])
    assert loaded.pop("deep") == state.pop("deep")
    assert_same(loaded, state)


@pytest.mark.parametrize(
    ("state", "options"),
    [
        (lambda: {"x" * 4097: np.ones(1)}, {}),
        (lambda: torch.ones([1] * 65), {}),
        (lambda: np.broadcast_to(0.0, 2**54), {}),
        (lambda: nested(257), {}),
        (lambda: nested(100_000), {}),
        (lambda: bytes(2**30 + 1), {}),
        (lambda: 1, {"tag": "x" * 4097}),
        (lambda: 1, {"branch": "x" * 4097}),
        (lambda: 1, {"attachments": {"x" * 4097: b""}}),
        (lambda: 1, {"properties": {"x" * 4097: 1}}),
        (lambda: 1, {"properties": {"text": "x" * 2**24}}),
    ],
)
def test_what_is_past_a_limit_is_refused_before_anything_is_written(store, state, options):
    before = files_of(store.path)
    with pytest.raises(ckptdb.InvalidArgumentError, match=r"limit|may have") as raised:
        store.save(state(), **options)
    assert len(str(raised.value)) < 300
    assert files_of(store.path) == before


def test_annotations_cannot_add_up_past_the_limit(store):
    store.save(1, properties={"first": "x" * 10_000_000})
    with pytest.raises(ckptdb.InvalidArgumentError, match="limit"):
        store.annotate(1, {"second": "x" * 10_000_000})


@pytest.mark.parametrize(
    "state",
    [
        "[bytes(2**20)] * 10**6",
        "['x' * 2**20] * 10**6",
        "bytes(2**31)",
        "['\\u8a9e' * 2**20] * 500",
        "[1 << 2**23] * 1100",
    ],
)
def test_a_state_far_past_the_limit_is_refused_without_the_memory_to_hold_it(tmp_path, state):
    script = f"""
        import resource, sys, ckptdb
        store, state = ckptdb.open(sys.argv[1], "a"), {state}
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**28, in_use + 2**28))
        for save in (store.save, store.save_async):
            try:
                save(state)
            except ckptdb.InvalidArgumentError as error:
                print("limit" in str(error))
    """
    assert run_python(script, tmp_path).split() == ["True"] * 2
