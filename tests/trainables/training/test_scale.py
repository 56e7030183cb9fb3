"""Features and matrices that exceed their budgets, at sizes where that is quick to show."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.helpers.support import finish, synthetic
from tests.trainables.test_runs import CLOSED_FORM, METHODS, with_speakers
from trainables import devices, runs
from trainables.results import ResultStore
from trainables.runs import Run
from trainables.training import inputs, memory

BRIEF = {
    name: replace(METHODS[name], steps=3)
    for name in ("probe", "source", "sot", "sot-mlp", "sot-crops", "sot-ecapa", "sot-paper", "adabn-ecapa")
}
IN_PIECES = CLOSED_FORM | {name: replace(BRIEF[name], lr=1e-6) for name in ("sot", "sot-crops")}


@pytest.fixture(autouse=True)
def _forgetting_inputs():
    yield
    runs._on_device.cache_clear()


@pytest.mark.slow
@pytest.mark.parametrize("method", (BRIEF | CLOSED_FORM).values(), ids=BRIEF | CLOSED_FORM)
def test_features_that_are_not_held_give_the_same_run(tmp_path, method, device, monkeypatch):
    if method.name in CLOSED_FORM and device.type == "cuda":
        pytest.skip("it moves to the CPU")
    features, [(problem, _), _] = synthetic(tmp_path, method.feature_kind, clips=42)
    run, outcomes = Run(method, features, with_speakers(problem), 0), []
    for held in (True, False):
        runs._on_device.cache_clear()
        monkeypatch.setattr(inputs, "can_hold", lambda *_, held=held: held)
        assert bool(method.inputs(features, problem.target, device)._mapped) != held
        result = finish(run, tmp_path, device)
        outcomes.append((result.curves, result.probabilities, ResultStore(tmp_path).weights(run.id)))
    assert outcomes[0][1]
    np.testing.assert_equal(*outcomes)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_transformed_means_stay_off_a_gpu_that_lacks_the_room(tmp_path, device, monkeypatch):
    features, [(problem, _), _] = synthetic(tmp_path, BRIEF["sot"].feature_kind)
    given = inputs.ClipMeans(features, problem.target, device)
    monkeypatch.setattr(devices, "gpu_memory", lambda _: given.table.nbytes)
    doubled, rows = given.as_means(problem.target, lambda values, _: 2 * values), given.rows(problem.target)
    assert not doubled.table.is_cuda
    assert torch.equal(doubled.time_means(rows), 2 * given.time_means(rows))


@pytest.mark.parametrize("width", [4, 24], ids=["more clips than features", "fewer"])
@pytest.mark.parametrize("method", IN_PIECES.values(), ids=IN_PIECES)
def test_algebra_in_pieces_and_in_files_is_that_in_memory(tmp_path, method, width, monkeypatch):
    features, [(problem, _), _] = synthetic(tmp_path, method.feature_kind, shift=1, clips=60, width=width)
    problem = with_speakers(problem)
    speakers = tuple(n // 3 % 4 - 1 for n in range(len(problem.target)))
    run, cpu = Run(method, features, replace(problem, target_speakers=speakers), 0), torch.device("cpu")
    whole = finish(run, tmp_path, cpu).probabilities
    monkeypatch.setattr(memory, "PIECE_BYTES", 200)
    runs._on_device.cache_clear()
    torch.testing.assert_close(finish(run, tmp_path, cpu).probabilities, whole, atol=1e-4, rtol=0)
