import signal
import subprocess

import fsspec
import pytest
import torch
from helpers import python_command

import ckptdb

# A shell starts a background job with Ctrl-C ignored, which the tests' children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

S3_SERVER = """
    import logging, threading
    from moto.server import ThreadedMotoServer
    logging.disable()
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    print(server.get_host_and_port()[1], flush=True)
    threading.Event().wait()
"""


@pytest.fixture
def store(tmp_path):
    with ckptdb.open(tmp_path / "store", "a") as opened:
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


@pytest.fixture(scope="module")
def s3():
    """A server on loopback with the bucket "runs", which the environment points to."""
    with (
        subprocess.Popen(python_command(S3_SERVER), stdout=subprocess.PIPE) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{int(server.stdout.readline())}")
            patch.setenv("AWS_ACCESS_KEY_ID", "test")
            patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            patch.setenv("no_proxy", "127.0.0.1")
            fsspec.get_filesystem_class("s3").clear_instance_cache()  # Those know an older server.
            system = fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True)
            system.mkdir("runs")
            yield system
        finally:
            server.kill()
