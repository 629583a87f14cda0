import pytest

import ckptdb


@pytest.fixture
def store(tmp_path):
    with ckptdb.open(tmp_path / "store", "a") as opened:
        yield opened


@pytest.fixture
def round_trip(store):
    """Saves a state and loads it again."""
    return lambda state, **options: store.load(store.save(state), **options)
