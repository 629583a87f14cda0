"""Whole runs in each framework: stopped, killed and resumed."""

import multiprocessing
import random
import signal
import time
from concurrent.futures import ProcessPoolExecutor

import pytest
import training_runs as runs
from torch.utils.data import DataLoader
from training_runs import BATCHES, STEPS, Setting

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
]
RUNS = [runs.plain, runs.in_lightning, runs.in_trainer]


@pytest.mark.parametrize("run", RUNS)
def test_a_run_resumes_exactly_from_every_step(run, tmp_path_factory):
    _, expected = run(Setting(tmp_path_factory.mktemp("run"), every=0))
    for step in range(1, STEPS):
        folder = tmp_path_factory.mktemp("run")
        with pytest.raises(InterruptedError):
            run(Setting(folder, stop_at=step))
        assert run(Setting(folder, seed=1)) == (step, expected)


EPOCHS = {"max_steps": -1, "max_epochs": 3}
VALIDATED = {"module_type": runs.Validated}
AFTER_VALIDATION = VALIDATED | {"when": {"save_on_train_epoch_end": False}}


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"when": {}, "loader_type": DataLoader, **EPOCHS}, [BATCHES]),
        ({"when": {}, **EPOCHS}, [BATCHES]),
        ({"when": {}}, [BATCHES]),
        ({"when": {}, **VALIDATED, **EPOCHS}, [BATCHES]),
        (VALIDATED | EPOCHS, [BATCHES, BATCHES + 1]),
        (VALIDATED | {"val_check_interval": 1}, [BATCHES, BATCHES + 1]),
        (AFTER_VALIDATION | EPOCHS, [BATCHES]),
        (AFTER_VALIDATION | EPOCHS | {"loader_type": DataLoader}, [BATCHES]),
        (AFTER_VALIDATION | {"val_check_interval": 1}, [BATCHES, BATCHES + 1]),
    ],
)
def test_lightning_resumes_exactly_from_epochs_and_validations(options, steps, tmp_path):
    _, expected = runs.in_lightning(Setting(tmp_path, every=0), **options)
    for step in steps:
        folder = tmp_path / str(step)
        with pytest.raises(InterruptedError):
            runs.in_lightning(Setting(folder, stop_at=step), **options)
        assert runs.in_lightning(Setting(folder, seed=1), **options) == (step, expected)


class Doomed(Setting):
    """It never finishes, however late it is killed."""

    def stop(self):
        signal.pause()


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["ckptdb.lightning", "ckptdb.transformers"])
    return context


@pytest.mark.long
@pytest.mark.parametrize("run", RUNS)
def test_distilgpt2_is_killed_at_a_random_moment_and_ends_with_the_same_bits(
    run, processes, tmp_path
):
    def finish(every):
        with ProcessPoolExecutor(1, processes) as pool:
            return pool.submit(run, Setting(tmp_path, every, is_small=False)).result()

    def has_a_checkpoint():
        patterns = ["snapshots/*.0", "last.ckpt", "checkpoint-*"]
        return any(any(tmp_path.glob(pattern)) for pattern in patterns)

    _, expected = finish(every=0)
    victim = processes.Process(target=run, args=(Doomed(tmp_path, 2, False, stop_at=STEPS - 1),))
    victim.start()
    while victim.is_alive() and not has_a_checkpoint():
        time.sleep(0.05)
    time.sleep(random.Random(run.__name__).uniform(0, 4))
    victim.kill()
    victim.join()
    assert victim.exitcode == -signal.SIGKILL
    first, found = finish(every=STEPS - 1)
    assert 0 < first < STEPS
    assert found == expected
