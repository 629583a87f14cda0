"""Pushes that race, and file systems that differ from S3."""

import contextlib
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest
from fsspec.implementations.local import LocalFileSystem
from helpers import assert_same, python_command

import ckptdb
from ckptdb.remote import pull, push

pytestmark = pytest.mark.slow


class Folder(LocalFileSystem):
    """Calls `before` ahead of each call that a push makes."""

    protocol, cachable = "folder", False

    def __init__(self, before):
        super().__init__()
        for name in ("ls", "get_file", "put_file", "mv", "rm_file"):

            def call(*arguments, name=name, plain=getattr(self, name), **options):  # noqa: B008
                return None if before(name) == "skip" else plain(*arguments, **options)

            setattr(self, name, call)

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("folder://"))


fsspec.register_implementation("folder", Folder)


def jobs_in(folder, count, url=None):
    """Stores whose heads have the same id. With `url`, they go on from one history there."""
    if url is not None:
        ckptdb.open(folder / "first", "a").save(np.zeros(9))
        push(folder / "first", url)
    for job in range(count):
        if url is not None:
            pull(url, folder / str(job))
        ckptdb.open(folder / str(job), "a").save(np.full(10_000, job))
    return [folder / str(job) for job in range(count)]


def assert_holds_the_accepted_job(url, accepted, folder):
    assert len(accepted) == 1
    pull(url, folder / "back")
    assert_same(ckptdb.open(folder / "back").load(), np.full(10_000, accepted[0]))


@pytest.mark.parametrize("has_history", [False, True])
def test_a_push_that_is_overtaken_at_any_call_leaves_the_accepted_one_whole(tmp_path, has_history):
    def overtake_at(nth, folder):
        url, accepted, calls = str(folder / "bucket"), [], []
        jobs = jobs_in(folder, 2, url if has_history else None)

        def attempt(job, url, **options):
            with contextlib.suppress(ckptdb.ConflictError):
                push(jobs[job], url, threads=1, storage_options=options)
                accepted.append(job)

        def before(name):
            calls.append(name)
            if len(calls) == nth:
                attempt(1, url)

        attempt(0, f"folder://{url}", before=before)
        assert_holds_the_accepted_job(url, accepted, folder)
        return len(calls) >= nth

    nth = 1
    while overtake_at(nth, tmp_path / str(nth)):
        nth += 1
    assert nth > 12


@pytest.mark.parametrize("place", ["folder", "s3"])
def test_of_pushes_that_race_none_is_accepted_and_lost(tmp_path, s3, place):
    def race(folder):
        url = f"s3://runs/{uuid.uuid4()}" if place == "s3" else str(folder / "bucket")
        jobs, accepted = jobs_in(folder, 3, url), []

        def attempt(job):
            with contextlib.suppress(ckptdb.ConflictError):
                push(jobs[job], url)
                accepted.append(job)

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(attempt, range(3)))
        for job in range(3):  # All may have been refused, and are told to push again.
            if not accepted:
                attempt(job)
        assert_holds_the_accepted_job(url, accepted, folder)

    for number in range(3):
        race(tmp_path / str(number))


def test_a_push_that_published_nothing_does_not_report_success(store, tmp_path):
    """WebHDFS answers a rename onto an existing file with `false`, which fsspec drops."""

    def before(name):
        return "skip" if name == "mv" and (tmp_path / "bucket/catalog").exists() else None

    store.save(1)
    with pytest.raises(ckptdb.UnsupportedError, match="nothing was published"):
        push(store, f"folder://{tmp_path}/bucket", storage_options={"before": before})


SFTP_SERVER = """
    import asyncio, sys, asyncssh
    class Server(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True
        def validate_password(self, user, password):
            return password == "test"
    async def serve():
        server = await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=Server,
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=sys.argv[1]),
        )
        print(server.get_port(), flush=True)
        await server.wait_closed()
    asyncio.run(serve())
"""


def test_sftp_takes_pushes_and_pulls_with_the_default_threads(store, tmp_path):
    random = np.random.default_rng(0)
    (tmp_path / "served").mkdir()
    command = python_command(SFTP_SERVER, tmp_path / "served")
    options = {"storage_options": {"allow_agent": False, "look_for_keys": False}}
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            url = f"sftp://test:test@127.0.0.1:{int(server.stdout.readline())}/runs/a"
            for _ in range(2):
                saved = [store.save(random.random(50_000)).id for _ in range(6)]
                assert push(store, url, **options).snapshots == saved
                assert pull(url, tmp_path / "copy", **options).snapshots == saved
        finally:
            server.kill()
    assert_same(ckptdb.open(tmp_path / "copy").load(), store.load())
