import signal

import pytest

import ckptdb

# A shell starts a background job with Ctrl-C ignored, which the tests' children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def store(tmp_path):
    with ckptdb.open(tmp_path / "store", "a") as opened:
        yield opened


@pytest.fixture
def round_trip(store):
    """Saves a state and loads it again."""
    return lambda state, **options: store.load(store.save(state), **options)
