"""Checkpointer.step: how often it saves, milestones, signals and stats."""

import concurrent.futures
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import time
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from helpers import assert_same, held_writers, python_command, run_python
from ranks import Transformer, gathered, run_on_ranks, train_on
from torch.nn.parallel import DistributedDataParallel

import ckptdb
from ckptdb._pacing import Meter, Pacer
from ckptdb._pending import SaveReport
from ckptdb.distributed._group import Group
from ckptdb.distributed._schedule import Action, Schedule
from ckptdb.torch import Checkpointer


def steps_in(store):
    return [info.step for info in store.snapshots()]


def modelled_run(overhead, step_seconds, blocks, lasts, slowdown, steps=8000):
    """The share of the time that saves take, by a clock of the model's own. A save blocks, and then
    lasts a while, in which it takes the share `slowdown` of the processor.
    """
    pacer = Pacer(overhead, meter := Meter())
    now, useful, saves = 0.0, 0.0, []
    for step in range(steps):
        useful += (work := step_seconds(step))
        busy = max(0, saves[-1][0] - now) if saves else 0
        now += work + slowdown * min(busy, work / (1 - slowdown))
        for ends, future in saves[-2:]:
            future.report = SaveReport(ends, None, 0) if ends <= now else None
        pacer.tick(now)
        if pacer.is_due_on_every_rank() or pacer.is_due():
            saves.append((now + blocks + lasts, SimpleNamespace(report=None)))
            meter.add(now, saves[-1][1])
            meter.blocked_seconds += blocks
            now += blocks
    return now / useful - 1


PACES = {
    "steady": lambda step: 1,
    "noisy": lambda step: random.Random(step).uniform(0.9, 1.1),
    "with evaluation": lambda step: 100 if step % 500 == 0 else 1,
    "speeding up": lambda step: 1 if step < 5000 else 0.1,
    "on a busy machine": lambda step: (
        random.Random(step // 60).uniform(0.7, 1.3) + random.Random(step).expovariate(10)
    ),
    "ahead of a GPU": lambda step: 3.7 if step % 4 == 0 else 0.1,
}


@pytest.mark.parametrize("pace", PACES)
@pytest.mark.parametrize("overhead", [0.01, 0.05])
@pytest.mark.parametrize(
    ("blocks", "lasts", "slowdown"),
    [(0.3, 0.1, 0), (0.05, 4, 0.25), (0.5, 20, 0.01), (0.04, 0.6, 0.4)],
)
def test_the_run_is_longer_by_about_the_budget(pace, overhead, blocks, lasts, slowdown):
    longer_by = modelled_run(overhead, PACES[pace], blocks, lasts, slowdown)
    # Where steps vary by more than a save costs, the estimate errs towards fewer saves.
    assert overhead / (5 if pace == "on a busy machine" else 3) < longer_by < 1.2 * overhead


def test_saves_that_cost_next_to_nothing_come_at_every_step():
    assert modelled_run(0.01, PACES["steady"], 0.001, 0.001, 0) == pytest.approx(0.001)


def test_step_saves_the_first_step_and_then_what_it_can_afford(store):
    with Checkpointer(store, {"weight": torch.ones(9)}, overhead=1e-9) as ck:
        assert ck.step(1, properties={"loss": 2.0}).result().properties == {"loss": 2.0}
        assert [ck.step(step) for step in range(2, 9)] == [None] * 7
    with Checkpointer(store, {}, overhead=1) as ck:
        assert all(ck.step(step) for step in range(9, 12))
    with Checkpointer(store, {}, overhead=0) as ck:
        assert ck.step(12) is None
    assert steps_in(store) == [1, 9, 10, 11]


def test_step_saves_again_once_the_cost_has_been_earned(store):
    with Checkpointer(store, {}, overhead=0.5) as ck:
        for step in range(100_000):
            time.sleep(0.001)
            ck.step(step)
            if ck.stats.saves >= 3:
                break
    assert 3 <= len(steps_in(store)) < step


@pytest.mark.each_place
def test_milestones_are_saved_and_kept(store):
    with Checkpointer(store, {}, keep_every=4, keep_last=2, overhead=0) as ck:
        assert [step for step in range(1, 11) if ck.step(step)] == [4, 8]
        for step in range(11, 16):
            ck.save(step)
    assert steps_in(store) == [4, 8, 12, 14, 15]


@pytest.mark.parametrize(
    "options",
    [{"overhead": -1}, {"overhead": float("nan")}, {"overhead": "1%"}, {"keep_every": 0}],
)
def test_a_wrong_option_is_refused_before_a_store_is_made(tmp_path, options):
    with pytest.raises(ckptdb.Error, match=next(iter(options))):
        Checkpointer(tmp_path / "run", {}, **options)
    assert not (tmp_path / "run").exists()


def test_a_wrong_option_of_step_is_refused_even_if_it_does_not_save(store):
    with pytest.raises(ckptdb.UnsupportedError, match="propertis"):
        Checkpointer(store, {}, overhead=0).step(1, propertis={})


@pytest.mark.parametrize(("step", "saved"), [(3, []), (4, [4])])
def test_the_next_step_raises_a_failure_and_still_saves_its_milestone(store, step, saved):
    with Checkpointer(store, {}, overhead=0, keep_every=4) as ck:
        concurrent.futures.wait([ck.save(1, parent="nothing")])
        with pytest.raises(ckptdb.NotFoundError, match="nothing"):
            ck.step(step)
        assert ck.step(5) is None
    assert steps_in(store) == saved


def test_stats_add_up_the_durable_saves(store):
    ck = Checkpointer(store, {"weight": torch.randn(100_000)})
    assert ck.stats == ckptdb.torch.CheckpointerStats(0, 0, 0, 0, 0)
    with held_writers(store):
        first = ck.save()
        assert (ck.stats.saves, ck.stats.bytes_written) == (0, 0)
    assert ck.save(parent="nothing").exception()
    infos = [first.result(), ck.save().result()]
    ck.close()
    stats = ck.stats
    assert (stats.saves, stats.bytes_from_device) == (2, 0)
    assert stats.bytes_written == sum(info.bytes_written for info in infos)
    assert stats.blocked_seconds > 0
    assert stats.commit_seconds > 0


@pytest.fixture
def earlier_handler():
    """What a handler of SIGTERM, which the program had already, has been called with."""
    calls = []
    original = signal.signal(signal.SIGTERM, lambda number, frame: calls.append(number))
    yield calls
    signal.signal(signal.SIGTERM, original)


@pytest.mark.each_place
def test_a_signal_makes_the_next_step_save_durably(store, earlier_handler):
    handler = signal.getsignal(signal.SIGTERM)
    with Checkpointer(store, {"weight": (weight := torch.zeros(9))}, overhead=0) as ck:
        ck.save_on_signal()
        for step in range(1, 10):
            if step == 4:
                signal.raise_signal(signal.SIGTERM)
                assert not ck.should_stop
                assert not earlier_handler
            weight += 1
            future = ck.step(step)
            if ck.should_stop:
                break
        assert future.done()
        assert (steps_in(store), earlier_handler) == ([4], [signal.SIGTERM])
        assert_same(store.load()["weight"], weight)
        assert (ck.step(5), ck.should_stop) == (None, True)
    assert signal.getsignal(signal.SIGTERM) is handler


def test_one_signal_reaches_every_checkpointer(store, earlier_handler):
    first, second = (Checkpointer(store, {}, branch=name, overhead=0) for name in "ab")
    with first, second:
        first.save_on_signal(signal.SIGUSR1, signal.SIGTERM)
        second.save_on_signal()
        signal.raise_signal(signal.SIGTERM)
        first.step(1)
        assert not earlier_handler  # It might end the process.
        second.step(1)
    assert (first.should_stop, second.should_stop, len(earlier_handler)) == (True, True, 1)
    assert signal.getsignal(signal.SIGUSR1) is signal.SIG_DFL


def test_an_earlier_failure_does_not_cost_the_last_save(store, earlier_handler):
    with Checkpointer(store, {}, overhead=0) as ck:
        ck.save_on_signal()
        ck.save(1, parent="nothing")
        signal.raise_signal(signal.SIGTERM)
        with pytest.raises(ckptdb.NotFoundError, match="nothing"):
            ck.step(2)
        assert (ck.should_stop, steps_in(store)) == (True, [2])


def test_a_last_save_that_fails_is_no_reason_to_stop(store, earlier_handler):
    with Checkpointer(store, {}, overhead=0) as ck:
        ck.save_on_signal()
        signal.raise_signal(signal.SIGTERM)
        with pytest.raises(ckptdb.NotFoundError, match="nothing"):
            ck.step(1, parent="nothing")
        assert not ck.should_stop
        assert (ck.step(2).done(), ck.should_stop) == (True, True)


def test_a_signal_after_the_last_step_is_told_at_the_close(store, earlier_handler):
    with Checkpointer(store, {}) as ck:
        ck.save_on_signal()
        signal.raise_signal(signal.SIGTERM)
    assert (ck.should_stop, earlier_handler) == (True, [signal.SIGTERM])


def test_a_second_ctrl_c_interrupts(store):
    with Checkpointer(store, {}) as ck:
        ck.save_on_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_a_signal_is_not_swallowed_once_the_checkpointer_has_gone(store, earlier_handler):
    Checkpointer(store, {}).save_on_signal()
    signal.raise_signal(signal.SIGTERM)
    assert earlier_handler == [signal.SIGTERM]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_can_still_be_terminated(store):
    context = multiprocessing.get_context("fork")
    with Checkpointer(store, {}) as ck:
        ck.save_on_signal()
        has_started = context.Event()
        worker = context.Process(target=lambda: (has_started.set(), time.sleep(60)))
        worker.start()
        has_started.wait()
        worker.terminate()
        worker.join()
    assert worker.exitcode == -signal.SIGTERM


STOPPED_WITH_WORKERS = """
    import os, sys, time, ckptdb, torch
    from torchdata.stateful_dataloader import StatefulDataLoader

    kind = StatefulDataLoader if sys.argv[2] == "stateful" else torch.utils.data.DataLoader
    with ckptdb.torch.Checkpointer(sys.argv[1], {}, overhead=0) as ck:
        ck.save_on_signal()
        batches = iter(kind(range(1000), num_workers=1))
        next(batches)
        os.system("kill -TERM 0")  # From another process, to the group that this one leads.
        time.sleep(0.2)
        for _ in range(10):  # More than the worker had ready.
            next(batches)
        ck.step(7)
        print(ck.should_stop)
"""


@pytest.mark.slow
@pytest.mark.parametrize("loader", ["plain", "stateful"])
def test_a_signal_to_the_whole_process_group_spares_a_loaders_workers(store, loader):
    printed = run_python(STOPPED_WITH_WORKERS, store.path, loader, start_new_session=True)
    assert (printed, steps_in(store)) == ("True\n", [7])


def test_signals_that_cannot_be_caught_are_refused(store):
    ck = Checkpointer(store, {})
    for wrong in (signal.SIGKILL, 0, "SIGTERM"):
        with pytest.raises(ckptdb.Error, match="signal"):
            ck.save_on_signal(signal.SIGUSR1, wrong)
    with (
        concurrent.futures.ThreadPoolExecutor() as pool,
        pytest.raises(ckptdb.Error, match="main thread"),
    ):
        pool.submit(ck.save_on_signal).result()
    assert signal.getsignal(signal.SIGUSR1) is signal.SIG_DFL


class SharedKeys(Group):
    def __init__(self, rank, keys):
        super().__init__(rank, 3)
        self.keys = keys

    def settle(self, key, proposal):
        return self.keys.setdefault(key, proposal)

    def forget(self, key):
        del self.keys[key]


@pytest.mark.parametrize("seed", range(20))
def test_ranks_at_any_distance_apart_act_alike_and_grant_every_wish(seed):
    chance, keys = random.Random(seed), {}
    ranks = [(SharedKeys(rank, keys), Schedule(), []) for rank in range(3)]
    wished = []
    while behind := [each for each in ranks if len(each[2]) < 1500]:
        group, schedule, actions = chance.choice(behind)
        saves = [[step for step, action in enumerate(each[2]) if action] for each in ranks]
        if len(saves[group.rank]) > min(map(len, saves)) + 1:
            continue  # It is inside a save that waits for the one before, which needs all ranks.
        if len(saves[group.rank]) == min(map(len, saves)) + 1 and actions[-1]:
            schedule.note_save()
        wish = chance.choices(list(Action), [400, 2, 1])[0] if len(actions) < 1200 else 0
        wished += [(len(actions), wish)] if wish else []
        actions.append(schedule.decide(group, Action(wish), chance.choice([1e-9, 1])))
    assert ranks[0][2] == ranks[1][2] == ranks[2][2]
    assert all(max(ranks[0][2][step:]) >= wish for step, wish in wished)


OUTLIVES_RANK_0 = """
    import os, sys, time, ckptdb, torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    path, address, rank = sys.argv[1:]
    dist.init_process_group("gloo", address, rank=int(rank), world_size=2)
    with ckptdb.torch.Checkpointer(path, {}, overhead=1e-9) as ck:
        ck.step(1).result()
        sys.stdin.read()
        print(ck.step(2), ck.step(3))
"""


@pytest.mark.slow
def test_a_rank_finishes_its_steps_after_the_rank_that_keeps_the_keys_has_gone(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    commands = [python_command(OUTLIVES_RANK_0, tmp_path, address, rank) for rank in range(2)]
    ranks = [subprocess.Popen(command, text=True, **pipes) for command in commands]
    (first, _), (second, warning) = (rank.communicate(timeout=100) for rank in ranks)
    assert first == second == "None None\n"
    assert "only milestones are saved" in warning


def paced_on_a_rank(path, signalled_rank):
    model = Transformer(0)
    spread, optimizer = DistributedDataParallel(model), torch.optim.AdamW(model.parameters())
    saved, quiet_collectives = [], []
    with Checkpointer(path, {"model": spread, "optimizer": optimizer}, overhead=0.3) as ck:
        ck.save_on_signal()
        for step in range(1, 5000):
            train_on(torch.randint(Transformer.VOCABULARY, (2, 8)), spread, optimizer)
            if len(saved) == 3 and dist.get_rank() == signalled_rank:
                os.kill(os.getpid(), signal.SIGTERM)
            own = ck._groups.current().process_group
            before = own._get_sequence_number_for_group()
            if future := ck.step(step):
                saved.append(step)
                future.result()
            else:
                quiet_collectives.append(own._get_sequence_number_for_group() - before)
            if ck.should_stop:
                break
        assert ck.store.snapshot().info.step == step
        assert_same(gathered(dict(ck.store.load(root="model"))), gathered(dict(model.state_dict())))
    assert set(quiet_collectives) == {0}
    return saved


@pytest.mark.slow
@pytest.mark.parametrize("signalled_rank", [0, 2])
def test_ranks_save_the_same_steps_and_stop_together_on_one_ranks_signal(tmp_path, signalled_rank):
    first, *others = run_on_ranks(3, paced_on_a_rank, tmp_path, signalled_rank)
    assert others == [first, first]
    assert len(first) >= 4
    assert first[-1] - first[2] <= 40
