import atexit
import os
import shutil
import signal
import tempfile
import uuid

import fsspec
import pytest
import seaweedfs
import torch
from faulty_proxy import proxy_to

import ckptdb

# A shell starts a background job with Ctrl-C ignored, which the tests' children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Before any test runs, so that no process can reach a real bucket or use the user's cache.
S3_PORT = seaweedfs.reserve_port()
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
    del os.environ[name]
os.environ.update(seaweedfs.environment_for(S3_PORT.getsockname()[1]))
os.environ["CKPTDB_CACHE"] = tempfile.mkdtemp(prefix="ckptdb-cache-")
atexit.register(shutil.rmtree, os.environ["CKPTDB_CACHE"], ignore_errors=True)


def pytest_generate_tests(metafunc):
    """The suite of the store's tests runs once with a folder, and once with a bucket."""
    marker = metafunc.definition.get_closest_marker
    if "place" in metafunc.fixturenames and marker("each_place") and not marker("folder_only"):
        places = ["folder", pytest.param("bucket", marks=pytest.mark.slow)]
        metafunc.parametrize("place", places, indirect=True)


@pytest.fixture
def place(request, tmp_path):
    """Where there is no store yet."""
    is_bucket = getattr(request, "param", None) == "bucket"
    return request.getfixturevalue("url") if is_bucket else tmp_path / "store"


@pytest.fixture
def store(place):
    with ckptdb.open(place, "a") as opened:
        yield opened


@pytest.fixture
def round_trip(store):
    """Saves a state and loads it again."""
    return lambda state, **options: store.load(store.save(state), **options)


@pytest.fixture
def process_group(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="session")
def s3_port():
    """SeaweedFS, on the port that the environment names, with the bucket "runs"."""
    if not seaweedfs.PROGRAM.exists():
        pytest.skip("there is no S3 server; with micromamba or conda, tools/test installs one")
    with seaweedfs.serving(S3_PORT) as port:
        yield port


@pytest.fixture(scope="session")
def s3(s3_port):
    """Another client of that server, to look at the objects with."""
    return fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True)


@pytest.fixture
def url(s3_port):
    yield f"s3://runs/{uuid.uuid4()}"
    shutil.rmtree(os.environ["CKPTDB_CACHE"], ignore_errors=True)


@pytest.fixture
def proxy(s3_port):
    with proxy_to(s3_port) as running:
        yield running


TORCH_FORMS = {
    "zip": {},
    "zip, protocol 5": {"pickle_protocol": 5},
    "legacy": {"_use_new_zipfile_serialization": False},
}


@pytest.fixture(params=TORCH_FORMS)
def saved(request, tmp_path):
    """Writes a state with torch.save, in each of its forms."""

    def save(state):
        torch.save(state, tmp_path / "saved.ckpt", **TORCH_FORMS[request.param])
        return tmp_path / "saved.ckpt"

    return save
