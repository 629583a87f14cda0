"""SeaweedFS as an S3 service on loopback, for the tests and benchmarks. The keys are dummies."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import botocore.auth
import botocore.awsrequest
import botocore.credentials

_CACHES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
PROGRAM = Path(os.environ.get("CKPTDB_WEED", _CACHES / "ckptdb/seaweedfs/bin/weed"))
BUCKET = "runs"
KEY, SECRET = "writer", "writer-secret"
READ_ONLY_KEY, READ_ONLY_SECRET = "reader", "reader-secret"

_IDENTITIES = [
    (KEY, SECRET, ["Admin", "Read", "List", "Write"]),
    (READ_ONLY_KEY, READ_ONLY_SECRET, ["Read", "List"]),
]


def reserve_port() -> socket.socket:
    """The port refuses connections, and is no other program's, until the socket is closed."""
    reserved = socket.socket()
    reserved.bind(("127.0.0.1", 0))
    return reserved


def environment_for(port: int) -> dict[str, str]:
    """The variables that keep every client on that port, and away from a cloud's metadata."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }


def send(
    port: int, method: str, target: str, body: bytes = b"", headers: dict[str, str] | None = None
) -> tuple[int, list[tuple[str, str]], bytes]:
    """Signs one request, and returns the status, headers and body of its reply."""
    url = f"http://127.0.0.1:{port}{target}"
    request = botocore.awsrequest.AWSRequest(method, url, headers, body)
    keys = botocore.credentials.Credentials(KEY, SECRET)
    botocore.auth.S3SigV4Auth(keys, "s3", "us-east-1").add_auth(request)
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as server:
        server.request(method, target, body, dict(request.headers))
        reply = server.getresponse()
        return reply.status, reply.getheaders(), reply.read()


def _is_ready(port: int) -> bool:
    with contextlib.suppress(OSError):
        send(port, "PUT", f"/{BUCKET}")
        # A new server's second write can take 20 seconds, which no test should have to wait for.
        statuses = [send(port, "PUT", f"/{BUCKET}/ready/{name}", b"ready")[0] for name in "ab"]
        return statuses == [200, 200]
    return False


@contextlib.contextmanager
def serving(s3_port: socket.socket, parent: Path | None = None) -> Iterator[int]:
    """Runs the server on a port from `reserve_port`, with its data in a new folder of `parent`."""
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": reserve_port() for part in parts for kind in ("", ".grpc")}
    ports["s3.port"].close()
    ports["s3.port"] = s3_port
    port: int = s3_port.getsockname()[1]
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
        for key, secret, actions in _IDENTITIES
    ]
    with tempfile.TemporaryDirectory(prefix="seaweedfs-", dir=parent) as folder:
        Path(folder, "s3.json").write_text(json.dumps({"identities": identities}))
        options = {
            "dir": ".",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 30_000,
            "volume.max": 64,
            "filer.localSocket": "filer.socket",
            "s3.localSocket": "s3.socket",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
        } | {name: each.getsockname()[1] for name, each in ports.items()}
        flags = [f"-{name}={value}" for name, value in options.items()]
        # A server that had no keys of its own would take those in the environment.
        environment = {"PATH": os.environ["PATH"], "HOME": folder, "TMPDIR": folder}
        # A new master waits 15 seconds before it makes a second volume.
        environment["WEED_MASTER_VOLUME_GROWTH_COPY_1"] = "1"
        for each in ports.values():
            each.close()
        with (
            open(Path(folder, "log"), "w+b") as log,
            subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", PROGRAM, "server", "-filer", "-s3", *flags],
                cwd=folder,
                env=environment,
                stdout=log,
                stderr=log,
            ) as server,
        ):
            try:
                deadline = time.monotonic() + 120
                while not _is_ready(port):
                    if server.poll() is not None or time.monotonic() > deadline:
                        said = Path(log.name).read_text(errors="replace")[-2000:]
                        raise RuntimeError(f"SeaweedFS did not start:\n{said}")
                    time.sleep(0.1)
                yield port
            finally:
                server.kill()
                for number in (options[name] for name in ports):
                    for left in Path("/tmp").glob(f"seaweedfs-*-{number}.sock"):
                        left.unlink()
