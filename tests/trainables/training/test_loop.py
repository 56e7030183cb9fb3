"""The training step: CUDA graphs against eager steps, users' objectives, and Adam."""

import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from tests.helpers.support import finish, synthetic
from tests.trainables.test_runs import METHODS, SMALL
from trainables.errors import DivergedError
from trainables.methods import Source, sot
from trainables.models.classifier import Classifier
from trainables.results import ResultStore
from trainables.runs import Run, execute
from trainables.training import graphs
from trainables.training.adam import Adam
from trainables.training.monitor import Monitor
from trainables.training.objective import Objective

on_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)


def small_run(method, folder, seed=0):
    features, [(problem, _), _] = synthetic(folder, method.feature_kind, clips=36)
    return Run(method, features, problem, seed, keep_model=False)


def outcome(run, folder, device):
    result = finish(run, folder, device)
    assert not result.error
    return result.curves, result.probabilities


def eagerly(run, folder, device, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(graphs, "WARM_UP_STEPS", sys.maxsize)
        return outcome(run, folder, device)


@on_gpu
@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_graphs_replay_what_eager_steps_compute(tmp_path, method, device, monkeypatch):
    run, replays, replay = small_run(method, tmp_path), [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    eager = eagerly(run, tmp_path, device, monkeypatch)
    assert not replays
    np.testing.assert_equal(outcome(run, tmp_path, device), eager)
    assert len(replays) >= method.steps - graphs.WARM_UP_STEPS


@on_gpu
def test_a_warm_worker_does_not_hoard_gpu_memory(tmp_path, device):
    run, reserved = small_run(replace(METHODS["sot-ecapa"], steps=6), tmp_path), []
    for seed in range(5):
        finish(replace(run, method=replace(run.method, crop_seconds=1 - seed / 10)), tmp_path, device)
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= reserved[1]


@pytest.mark.parametrize("step", [1, graphs.WARM_UP_STEPS + 1, 6], ids=["warm-up", "capture", "replay"])
def test_a_trial_that_diverges_leaves_nothing_to_the_next(tmp_path, step, device, monkeypatch):
    run, calls, solve = small_run(replace(METHODS["sot"], steps=8), tmp_path), [], sot.exact_plan
    expected = eagerly(run, tmp_path, device, monkeypatch)

    def failing_once(cost):
        calls.append(cost)
        if len(calls) == step:
            raise DivergedError("as planned")
        return solve(cost)

    monkeypatch.setattr(sot, "exact_plan", failing_once)
    assert "as planned" in finish(run, tmp_path, device).error
    np.testing.assert_equal(outcome(run, tmp_path, device), expected)


@dataclass(frozen=True, kw_only=True)
class PlugIn(Source):
    name = "plug-in"
    weight: float = 1.0

    def objective(self, classes):
        return PythonObjective(self.weight)


class PythonObjective(Objective):
    """It uses all that a replay would freeze or overwrite, and has a frozen and an unused parameter."""

    target_views = 1

    def __init__(self, weight):
        super().__init__()
        self.weight, self.calls, self.kept = weight, 0, []
        self.frozen = torch.nn.Parameter(torch.ones(()), requires_grad=False)
        self.unused = torch.nn.Parameter(torch.ones(3))

    def forward(self, batch):
        self.calls += 1
        self.kept.append(batch.progress)
        terms = {"weight": self.weight, "calls": self.calls, "item": batch.progress.item()}
        terms = {name: torch.tensor(float(value)) for name, value in terms.items()}
        return terms | {"first": self.kept[0], "loss": self.frozen * super().forward(batch)["loss"]}


def test_a_users_objective_sees_its_python_values_at_every_step_of_every_trial(tmp_path, device):
    for weight in (2, 3):
        method = PlugIn(weight=weight, **SMALL | {"steps": 8})
        curves, _ = outcome(small_run(method, tmp_path), tmp_path, device)
        values = {name: [value for _, value in points] for name, points in curves.items()}
        assert values["weight"] == [weight] * 8 and values["first"] == [0] * 8
        assert values["calls"] == list(range(1, 9))
        assert values["item"] == [step / 8 for step in range(8)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sot", "sot-paper", "sot-ecapa", "dasl", "source"])
def test_a_users_objective_trains_as_the_same_built_in_one_does(tmp_path, name, device, monkeypatch):
    run = small_run(replace(METHODS[name], steps=7), tmp_path)
    built_in = outcome(run, tmp_path, device)
    monkeypatch.setattr(type(run.method.objective(3)), "__module__", "users.module")
    np.testing.assert_equal(outcome(run, tmp_path, device), built_in)


@pytest.mark.parametrize("stop", [6, 11], ids=["first pass", "refit"])
def test_an_objective_with_dropout_repeats_and_resumes_exactly(tmp_path, stop, device, monkeypatch):
    def forward(self, batch):
        logits = torch.nn.functional.dropout(batch.logits[0])
        return {"loss": torch.nn.functional.cross_entropy(logits, batch.labels)}

    monkeypatch.setattr(PythonObjective, "forward", forward)
    run = small_run(PlugIn(**SMALL | {"steps": 8}), tmp_path)
    expected = outcome(run, tmp_path, device)

    store, path, saves = ResultStore(tmp_path / "resumed"), tmp_path / "checkpoint", reversed(range(stop))
    with pytest.raises(ZeroDivisionError):
        execute(
            [run], store, device, Monitor(path=path, checkpoint_seconds=0, on_saved=lambda: 1 / next(saves))
        )
    execute([run], store, device, Monitor(path=path))
    np.testing.assert_equal((store.load(run.id).curves, store.load(run.id).probabilities), expected)


@pytest.mark.parametrize("name", ["sot", "sot-crops", "sot-ecapa"])
def test_noise_reaches_the_source_and_the_first_view_and_moves_a_crops_frames_alike(
    tmp_path, name, monkeypatch
):
    seen, encode = [], Classifier.encode

    def watched(model, crops, lengths=None):
        seen.extend([crops.clone()] * model.training)
        return encode(model, crops, lengths)

    monkeypatch.setattr(Classifier, "encode", watched)
    for noise in (0, 0.5):
        method = replace(METHODS[name], steps=2, refit=False, noise=noise)
        outcome(small_run(method, tmp_path), tmp_path, torch.device("cpu"))
    # [steps, source and views, clips, frames, features]
    clean, noisy = torch.stack(seen).view(2, 2, 3, method.batch_size, -1, seen[0].shape[-1])
    added = noisy - clean
    assert not added[:, 2].any()
    torch.testing.assert_close(added, added[..., :1, :].expand_as(added), atol=1e-5, rtol=0)
    draws = added[:, :2, :, 0].flatten(0, 1).flatten(1).numpy()
    np.testing.assert_allclose(draws.std(axis=1), 0.5, atol=0.1)
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(4), atol=0.3)


@pytest.mark.slow
def test_adam_is_pytorchs_even_where_a_gradient_is_missing(device):
    theirs = [torch.randn(3, 37, device=device) for _ in range(2)]
    ours = [weight.clone() for weight in theirs]
    adam, reference = Adam(ours), torch.optim.Adam(theirs, 0.01, weight_decay=0.1, fused=True)
    for step in range(5):
        theirs[0].grad = torch.randn_like(theirs[0]) if step % 2 else None
        theirs[1].grad = torch.randn_like(theirs[1]) if step else None
        adam.step([weight.grad for weight in theirs], 0.01, 0.1)
        reference.step()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    expected = {
        f"optimiser.{number}.{name}": tensor
        for number, weight in enumerate(theirs)
        for name, tensor in reference.state[weight].items()
    }
    torch.testing.assert_close(adam.state(), expected, rtol=0, atol=0)
