"""A store beside the life of a process: threads, signals, exit, and readers that are stopped."""

import fcntl
import os
import signal
import struct
import subprocess
import time

import numpy as np
import pytest
import torch
from helpers import files_of, python_command, run_python

import ckptdb

pytestmark = pytest.mark.slow

SAVES = {
    "save": "store.save(state)",
    "save_async": "store.save_async(state).result()",
    "edit": "tx['w'][0] += 1; tx.commit()",
    "load": "store.load(); store.snapshots()",
}


@pytest.mark.parametrize("call", SAVES)
def test_the_interpreter_exits_cleanly_beside_a_busy_daemon_thread(tmp_path, call):
    script = f"""
        import sys, threading, time, numpy, ckptdb
        store, state = ckptdb.open(sys.argv[1], "a"), {{"w": numpy.ones(1 << 16)}}
        store.save(state)
        tx, has_begun = store.edit(), threading.Event()
        def work():
            while True:
                state["w"] += 1
                {SAVES[call]}
                has_begun.set()
        threading.Thread(target=work, daemon=True).start()
        has_begun.wait()
        time.sleep(float(sys.argv[2]))
    """
    for delay in range(5):
        command = python_command(script, tmp_path, delay / 700)
        done = subprocess.run(command, capture_output=True, text=True, timeout=100)
        assert (done.returncode, done.stderr) == (0, "")
    assert ckptdb.open(tmp_path).verify().ok


AT_EXIT = """
    import atexit, resource, sys
    def last():
        import numpy, ckptdb
        resource.setrlimit(resource.RLIMIT_FSIZE, [int(sys.argv[2])] * 2)
        ckptdb.open(sys.argv[1], "a").{call}(numpy.arange(1 << 21), step=9)
    {before}
    atexit.register(last)
    {after}
"""
IMPORTS = [("import ckptdb", ""), ("", "import ckptdb"), ("", "import threading"), ("", "")]


@pytest.mark.parametrize("call", ["save", "save_async"])
@pytest.mark.parametrize(("before", "after"), IMPORTS)
def test_a_save_from_an_exit_handler_lands(tmp_path, call, before, after):
    run_python(AT_EXIT.format(call=call, before=before, after=after), tmp_path, 1 << 30)
    snap = ckptdb.open(tmp_path).snapshot()
    assert (snap.info.step, snap.load()[-1]) == (9, (1 << 21) - 1)


@pytest.mark.parametrize(("before", "after"), IMPORTS)
def test_one_that_fails_in_the_background_gives_status_1(tmp_path, before, after):
    script = AT_EXIT.format(call="save_async", before=before, after=after)
    command = python_command(script, tmp_path, 1 << 20)
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 1
    assert "File too large" in done.stderr


@pytest.mark.parametrize("call", ["save(1)", "save_async(1)", "close()"])
def test_an_earlier_failure_costs_no_save_at_exit_and_still_gives_status_1(tmp_path, call):
    script = f"""
        import atexit, concurrent.futures, resource, sys, numpy, ckptdb
        store = ckptdb.open(sys.argv[1], "a")
        atexit.register(lambda: store.{call})
        resource.setrlimit(resource.RLIMIT_FSIZE, [1 << 20] * 2)
        concurrent.futures.wait([store.save_async(numpy.arange(1 << 21))])
    """
    command = python_command(script, tmp_path)
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.returncode, "File too large" in done.stderr) == (1, True)
    assert len(ckptdb.open(tmp_path).snapshots()) == call.startswith("save")


def test_an_exit_handler_pushes(tmp_path):
    script = """
        import atexit, sys, numpy, ckptdb
        store = ckptdb.open(sys.argv[1], "a")
        atexit.register(lambda: ckptdb.remote.push(store, sys.argv[2]))
        store.save_async(numpy.arange(1 << 16))
    """
    run_python(script, tmp_path / "run", tmp_path / "bucket")
    assert ckptdb.remote.pull(str(tmp_path / "bucket"), tmp_path / "pulled").snapshots == [1]


INTERRUPTED = """
    import random, signal, sys, numpy, ckptdb
    store, state, saved = ckptdb.open(sys.argv[1], "a"), {{"w": numpy.ones(1000)}}, []
    store.save(state)
    tx = store.edit(branch="edited")
    {prepare}
    def handler(*_):
        saved.append({inner}.id)
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.00005, 0.003))
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.001)
    while len(saved) < 100:
        {outer}
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    assert saved == sorted(set(saved)) and store.verify().ok
"""


@pytest.mark.parametrize("inner", ["save", "save_async"])
@pytest.mark.parametrize(
    "outer",
    [SAVES["save"], SAVES["save_async"], SAVES["edit"], "store.save_async(state); store.tag('t')"],
)
def test_a_signals_handler_saves_in_the_middle_of_another_change(tmp_path, outer, inner):
    run_python(INTERRUPTED.format(prepare="", inner=SAVES[inner], outer=outer), tmp_path)


def test_a_signals_handler_saves_in_the_middle_of_a_checkpointers_save(tmp_path):
    prepare = (
        "import torch; "
        "ck = ckptdb.torch.Checkpointer(store, {'model': torch.nn.Linear(8, 8)}, keep_last=2)"
    )
    outer = "ck.save(); ck.save(); ck.wait()"
    run_python(
        INTERRUPTED.format(prepare=prepare, inner="ck.save().result()", outer=outer), tmp_path
    )


def test_a_handler_shares_a_claim_at_whatever_point_it_interrupts_the_claiming(tmp_path):
    script = """
        import sys, ckptdb
        from ckptdb._claims import _claim_branch
        store, held = ckptdb.open(sys.argv[1], "a")._open(), []

        def interrupt(frame, event, argument):
            global countdown
            frame.f_trace_opcodes = True
            if (countdown := countdown - 1) == 0:
                held.append(_claim_branch(store, "main"))
            return interrupt

        point, countdown = 0, 0
        while countdown <= 0:
            held.clear()
            point = countdown = point + 1
            sys.settrace(interrupt)
            held.append(_claim_branch(store, "main"))
            sys.settrace(None)
            assert held[0] is held[-1]
        print(point)
    """
    assert int(run_python(script, tmp_path)) > 10


def test_a_save_imports_nothing_that_a_handler_could_find_half_imported(tmp_path):
    script = """
        import sys, torch, ckptdb
        def imports_of(save):
            before = set(sys.modules)
            save().result()
            return set(sys.modules) - before
        store, model = ckptdb.open(sys.argv[1], "a"), torch.nn.Linear(2, 2)
        print(imports_of(lambda: store.save_async(model.state_dict())))
        print(imports_of(ckptdb.torch.Checkpointer(store, {"model": model}, keep_last=1).save))
    """
    assert run_python(script, tmp_path) == "set()\nset()\n"


def test_a_handlers_save_follows_the_one_that_it_interrupts(tmp_path):
    script = """
        import signal, sys, numpy, ckptdb
        store = ckptdb.open(sys.argv[1], "a")
        signal.signal(signal.SIGALRM, lambda *_: store.save("last", step=2))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        store.save(numpy.broadcast_to(0.0, 2**28), step=1)
    """
    run_python(script, tmp_path)
    assert [info.step for info in ckptdb.open(tmp_path).snapshots()] == [1, 2]


@pytest.mark.parametrize("outer", ["tag('t')", "prune(keep_last=9)", "edit()"])
def test_a_handler_saves_while_a_change_waits_for_an_earlier_save(tmp_path, outer):
    script = f"""
        import fcntl, os, signal, struct, sys, ckptdb
        store = ckptdb.open(sys.argv[1], "a")
        lock = os.open(store.path / "lock", os.O_RDWR)
        fcntl.fcntl(lock, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_WRLCK, 0, 1, 1, 0))
        def handler(*_):
            os.close(lock)
            store.save("last", step=2)
        store.save_async("first", step=1)
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        store.{outer}
    """
    subprocess.run(python_command(script, tmp_path), check=True, timeout=100)
    assert [info.step for info in ckptdb.open(tmp_path).snapshots()] == [1, 2]


@pytest.mark.parametrize("raised", [SystemExit, TimeoutError, ckptdb.ConflictError])
def test_objects_that_a_restore_has_not_finished_with_are_not_saved(tmp_path, raised):
    trained, model = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    with ckptdb.torch.Checkpointer(tmp_path, {"model": trained}) as ck:
        ck.save(500)

    def preempt(*_):
        if raised is ckptdb.ConflictError:
            ck.save()
        raise raised

    with ckptdb.torch.Checkpointer(tmp_path, {"model": model}, keep_last=1) as ck:
        with model.register_load_state_dict_pre_hook(preempt), pytest.raises(raised):
            ck.restore()
        with pytest.raises(ckptdb.ConflictError, match="restore has not finished"):
            ck.save()
        assert ck.restore().step == 500
        assert ck.save().result().id == 2


def test_a_fresh_run_saves_after_an_interrupted_restore_that_changed_nothing(store, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with ckptdb.torch.Checkpointer(store, {"w": torch.ones(3)}) as ck:
        with monkeypatch.context() as patch:
            patch.setattr(ckptdb.Store, "branches", interrupt)
            with pytest.raises(KeyboardInterrupt):
                ck.restore()
        assert ck.restore().info is None
        assert ck.save().result().id == 1


def test_nor_are_those_that_an_io_error_has_left_half_filled(tmp_path):
    class Unplug:
        """It loads after the weights and before the moments, once all pages have been checked."""

        segments = ()

        def state_dict(self):
            return {}

        def load_state_dict(self, state):
            for segment in self.segments:
                os.truncate(segment, 0)

    def objects():
        model = torch.nn.Linear(64, 64)
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.randn(64)).sum().backward()
        optimizer.step()
        return {"model": model, "unplug": Unplug(), "optimizer": optimizer}

    trained, live = objects(), objects()
    with ckptdb.torch.Checkpointer(tmp_path, trained) as ck:
        ck.save(500)
    segments = live["unplug"].segments = files_of(tmp_path / "segments")

    with ckptdb.torch.Checkpointer(tmp_path, live) as ck:
        with pytest.raises(ckptdb.CorruptionError):
            ck.restore()
        assert torch.equal(live["model"].weight, trained["model"].weight)
        with pytest.raises(ckptdb.NotFoundError):
            ck.restore("no such tag")
        with pytest.raises(ckptdb.ConflictError, match="restore has not finished"):
            ck.save()
        live["unplug"].segments = ()
        for segment, content in segments.items():
            segment.write_bytes(content)
        assert ck.restore().step == 500
        assert ck.save().result().id == 2


def test_a_restore_that_is_refused_before_any_change_stops_no_save(tmp_path):
    with ckptdb.torch.Checkpointer(tmp_path, {"model": torch.nn.Linear(2, 2)}) as ck:
        ck.save()
        ck["model"] = torch.nn.Linear(2, 3)
        with pytest.raises(ckptdb.InvalidArgumentError, match="nothing was restored"):
            ck.restore()
        assert ck.save().result().id == 2


def test_a_checkpointer_that_only_restores_never_takes_the_lock(store):
    objects = {"model": torch.nn.Linear(2, 2)}
    with ckptdb.torch.Checkpointer(store, objects, keep_last=1) as ck:
        # The pin keeps a clean-up due.
        pinned = store.snapshot(ck.save(1).result())
        ck.save(2)
    script = """
        import sys, torch, ckptdb
        objects = {"model": torch.nn.Linear(2, 2)}
        print(ckptdb.torch.Checkpointer(sys.argv[1], objects).restore().step)
    """
    with pinned, open(store.path / "lock", "r+b") as lock:
        fcntl.fcntl(lock, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_WRLCK, 0, 1, 1, 0))
        command = python_command(script, store.path)
        assert subprocess.check_output(command, timeout=100) == b"2\n"


def test_an_edit_does_not_overtake_an_earlier_save(store):
    store.save({"n": np.zeros(1)})
    stale, aside = store.edit(), store.edit(branch="side")
    stale["n"][0] = aside["n"][0] = 2
    earlier = store.save_async({"large": np.random.default_rng(0).random(1 << 23)})
    assert aside.commit().id == 3
    assert earlier.result().id == 2
    with pytest.raises(ckptdb.ConflictError, match="moved"):
        stale.commit()


def test_a_stopped_reader_holds_up_no_save(store):
    script = """
        import sys, ckptdb
        print(flush=True)
        while True:
            store = ckptdb.open(sys.argv[1])
            store.snapshots(), store.branches(), store.load(), store.wait(None)
    """
    store.save(0)
    with subprocess.Popen(python_command(script, store.path), stdout=subprocess.PIPE) as reader:
        try:
            reader.stdout.readline()
            for step in range(60):
                time.sleep(step % 7 / 3000)
                reader.send_signal(signal.SIGSTOP)
                assert os.WIFSTOPPED(os.waitpid(reader.pid, os.WUNTRACED)[1])
                saved = store.save_async(step).result(timeout=60)
                assert store.prune(keep_last=1) == [saved.id - 1]
                reader.send_signal(signal.SIGCONT)
        finally:
            reader.kill()
