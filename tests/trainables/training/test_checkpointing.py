"""Interrupted runs, torn files and a full disk."""

import errno
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from grid.execution.worker import Worker
from grid.storage.folder import StudyFolder
from tests.helpers.support import finish, synthetic
from tests.trainables.test_runs import METHODS, with_speakers
from trainables.errors import InputError
from trainables.results import ResultStore
from trainables.runs import Run, execute
from trainables.training import monitor
from trainables.training.monitor import Monitor

CPU = torch.device("cpu")


def zero_the_tail(path, size):
    """Imitate a copy that reserved its space and was then cut off."""
    path.write_bytes(path.read_bytes()[:-size] + bytes(size))


def interrupt(runs, store, path, device, saves):
    left = iter(range(saves - 1, -1, -1))
    with pytest.raises(ZeroDivisionError):
        execute(
            runs, store, device, Monitor(path=path, checkpoint_seconds=0, on_saved=lambda: 1 / next(left))
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["probe", "sot", "sot-mlp", "sot-crops", "sot-ecapa", "sot-paper", "dasl"])
def test_a_run_goes_on_from_its_checkpoint_as_if_undisturbed(tmp_path, name, device, monkeypatch):
    stacked = name == "probe"
    method = replace(METHODS[name], **{"steps": 170, "validate_every": 40} if stacked else {"steps": 11})
    features, problems = synthetic(tmp_path, method.feature_kind, clips=48)
    runs = [Run(method, features, with_speakers(problem), seed=3) for problem, _ in problems[: 1 + stacked]]
    store, path, shares = ResultStore(tmp_path / "resumed"), tmp_path / "checkpoint", []
    # A refitted run stops twice in its first pass, between the passes, and in the second.
    stops = (1, 1) if stacked else (3, 2, 6, 4) if method.refits else (3, 2)
    for saves in stops:
        interrupt(runs, store, path, device, saves)
    monkeypatch.setattr(monitor, "REPORT_SECONDS", -1)
    execute(runs, store, device, Monitor(lambda share, _: shares.append(share), path))
    assert shares[0] == (150 / 170 if stacked else (sum(stops) + 1) / (11 * (1 + method.refits)))
    execute(runs, ResultStore(tmp_path), device)  # In the same stack, whose size can change a GPU's rounding.
    for run in runs:
        undisturbed, resumed = ResultStore(tmp_path).load(run.id), store.load(run.id)
        assert resumed.curves == undisturbed.curves
        np.testing.assert_equal(resumed.probabilities, undisturbed.probabilities)
        np.testing.assert_equal(store.weights(run.id), ResultStore(tmp_path).weights(run.id))


@pytest.fixture
def run(tmp_path):
    method = replace(METHODS["source"], steps=6)
    features, [(problem, _), _] = synthetic(tmp_path / "cache", method.feature_kind)
    return Run(method, features, problem, 0)


@pytest.mark.parametrize(
    "tear", [lambda path: path.write_bytes(b"\x10"), lambda path: zero_the_tail(path, 900)]
)
def test_a_torn_checkpoint_is_passed_over(tmp_path, run, tear):
    store, path = ResultStore(tmp_path / "resumed"), tmp_path / "checkpoint"
    interrupt([run], store, path, CPU, saves=9)
    tear(path)
    execute([run], store, CPU, Monitor(path=path))
    np.testing.assert_equal(store.load(run.id).probabilities, finish(run, tmp_path, CPU).probabilities)


def test_zeros_in_a_result_are_noticed(tmp_path, run):
    store = ResultStore(tmp_path)
    finish(run, tmp_path, CPU)
    zero_the_tail(store.path(run.id), 4000)
    assert store.load(run.id) is None
    with pytest.raises(InputError, match="damaged"):
        store.weights(run.id)


def test_zeros_in_the_cache_fail_the_run_and_free_the_clips_for_extraction(tmp_path, run):
    zero_the_tail(next(run.features.folder.iterdir()), 100)
    assert "is damaged" in Worker(StudyFolder(tmp_path)).attempt([run]).cause
    assert not run.features.cached() and not list(tmp_path.glob("runs/*"))


def test_a_full_disk_fails_the_run_and_leaves_no_part_of_it(tmp_path, run, monkeypatch):
    def half(path, content, write=Path.write_bytes):
        write(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    worker = Worker(StudyFolder(tmp_path), checkpoint_seconds=0)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", half)
        assert "No space left" in worker.attempt([run]).cause
        assert "No space left" in replace(worker, checkpoint_seconds=60).attempt([run]).cause
    assert not [*tmp_path.glob("runs/*"), *tmp_path.glob("checkpoints/*")]
    assert worker.attempt([run]) is None and not list(tmp_path.glob("checkpoints/*"))
    stored = worker.folder.results.path(run.id).read_bytes()
    assert worker.attempt([run]) is None and worker.folder.results.path(run.id).read_bytes() == stored


def test_a_worker_with_other_code_computes_nothing(tmp_path, run):
    assert "another version" in Worker(StudyFolder(tmp_path), code="other").attempt([run]).cause
    assert not list(tmp_path.glob("runs/*"))
