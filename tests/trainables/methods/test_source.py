"""What the encoder methods share: which data reach which model, and inputs at their limits."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.helpers.support import finish, stored_weights, synthetic
from tests.trainables.test_runs import METHODS, SMALL, with_speakers
from trainables.errors import InputError
from trainables.features.cache import FeatureStore
from trainables.methods import Sot, Source
from trainables.problem import UNKNOWN_SPEAKER, Labelled
from trainables.runs import Run
from trainables.training.monitor import Monitor
from trainables.upstreams.registry import resolve

CPU = torch.device("cpu")
BRIEF = {name: replace(method, steps=3) for name, method in METHODS.items()}


def run_of(method, folder, **sizes):
    features, [(problem, _), _] = synthetic(folder, method.feature_kind, shift=1, **{"clips": 48} | sizes)
    return Run(method, features, with_speakers(problem), 0)


def changed(run, **changes):
    return replace(run, problem=replace(run.problem, **changes))


def outcome(run, folder):
    result = finish(run, folder, CPU)
    assert not result.error
    return result.probabilities, result.curves, stored_weights(run, folder)


def assert_same(first, second):
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def inputs_of(run):
    return run.method.inputs(run.features, sorted(run.problem.clips), CPU)


def edited(run, folder, edit):
    """The run on features of which each has passed through `edit`."""
    features, clips = replace(run.features, root=folder), sorted(run.problem.clips)
    features.add(
        {clip: edit(each.clone()) for clip, each in zip(clips, run.features.load(clips), strict=True)}
    )
    return replace(run, features=features)


@pytest.mark.parametrize("changes", [{}, {"components": 5}, {"crop_seconds": 1}], ids=str)
def test_source_learns_nothing_from_the_target(tmp_path, changes):
    run = run_of(Source(**SMALL | {"steps": 3} | changes), tmp_path)
    other = changed(
        run, target=run.problem.target[:5], target_speakers=(0, 0, 1, 1, 1), shares=(0.8, 0.1, 0.1)
    )
    (whole, *learned), (few, *again) = (outcome(each, tmp_path) for each in (run, other))
    assert_same(learned, again)
    np.testing.assert_allclose(few["target"], whole["target"][:5], atol=1e-6)


@pytest.mark.parametrize("name", ["source", "sot", "sot-crops", "dasl"])
def test_a_refit_changes_the_tested_model_and_not_the_validated_one(tmp_path, name):
    run = run_of(replace(BRIEF[name], refit=True), tmp_path)
    (refitted, curves, weights), (plain, plain_curves, plain_weights) = (
        outcome(replace(run, method=method), tmp_path) for method in (run.method, run.method.as_trial())
    )
    assert_same((refitted["validation"], curves), (plain["validation"], plain_curves))
    assert curves["validation_ua"][-1][1] == run.problem.validation.ua(refitted["validation"])
    assert not weights["classify.weight"].equal(plain_weights["classify.weight"])
    # The second pass starts again, and does not go on from the first.
    assert_same(
        *({name: t for name, t in each.items() if "tracked" in name} for each in (weights, plain_weights))
    )


@pytest.mark.parametrize("name", ["source", "sot", "sot-crops"])
def test_validation_labels_reach_the_refitted_model_only(tmp_path, name):
    run = changed(run_of(replace(BRIEF[name], refit=True), tmp_path), shares=(0.5, 0.3, 0.2))
    validation = run.problem.validation
    wrong = changed(run, validation=replace(validation, labels=tuple((n + 1) % 3 for n in validation.labels)))
    true, false = (outcome(each, tmp_path)[0] for each in (run, wrong))
    assert_same(true["validation"], false["validation"])
    assert not np.allclose(true["target"], false["target"])


@pytest.mark.parametrize("name", ["sot", "sot-mlp", "sot-crops", "sot-ecapa", "dasl"])
def test_a_prediction_depends_on_the_clip_and_its_speaker_alone(tmp_path, name):
    run = run_of(BRIEF[name], tmp_path)
    problem, method = replace(run.problem, target=run.problem.target[:-1]), run.method
    problem = replace(
        problem, target_speakers=tuple(n // 3 % 2 for n in range(15)), unseen=run.problem.target[-1:]
    )
    probabilities, _, weights = outcome(replace(run, problem=problem), tmp_path)

    def alone(clip, *speaker):
        return method.predict(weights, method.inputs(run.features, [clip], CPU), [clip], speaker)[0]

    found = [alone(problem.target[0], 0), alone(problem.target[4], 1), alone(*problem.unseen)]
    np.testing.assert_allclose(found, probabilities["target"][[0, 4, 15]], atol=1e-5)
    assert_same(alone(*problem.unseen, UNKNOWN_SPEAKER), found[2])
    assert not np.array_equal(alone(problem.target[0], 1), found[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sot", "sot-crops"])
def test_inputs_that_served_another_run_give_what_fresh_ones_do(tmp_path, name):
    run = changed(run_of(replace(BRIEF[name], steps=1, refit=False), tmp_path), shares=(0.5, 0.3, 0.2))
    problem, used = run.problem, inputs_of(run)
    train, validation = (
        replace(side, corpora=tuple(int(clip) % 2 for clip in side.clips))
        for side in (problem.train, problem.validation)
    )
    problems = [
        {"shares": (0.2, 0.3, 0.5)},
        {"checked": Labelled(problem.target[:4], (0,) * 4)},
        {"target": problem.target[::-1]},
        {"target_speakers": ()},
        {"source_speakers": ()},
        {"train": train, "validation": validation},
    ]
    settings = [{"normalize": "domains"}, {"components": 2}, {"use_shares": False}]
    settings += [{"layers": 0}, {"layers": "learned"}] if name == "sot" else []
    others = [changed(run, **each) for each in problems]
    others += [replace(run, method=replace(run.method, **each)) for each in settings]

    def weights(run, inputs):
        return run.method.fit(inputs.aligned(run.problem.pool), [(run.problem, 0)], Monitor())[0].weights

    first = weights(run, used)
    for other in others:
        assert_same(weights(other, used), weights(other, inputs_of(other)))
        assert_same(weights(run, used), first)


def test_runs_that_only_train_differently_share_one_preparation(tmp_path):
    run = run_of(BRIEF["sot"], tmp_path)
    inputs, other = inputs_of(run), replace(run.method, eta=3, lr=0.1, noise=0.2, steps=9, refit=False)
    assert run.method.prepared(inputs, run.problem) is other.prepared(inputs, replace(run.problem))


@pytest.mark.parametrize(("name", "held"), [("sot", "table"), ("sot-crops", "sums"), ("sot-ecapa", "frames")])
def test_features_are_freed_without_waiting_for_the_garbage_collector(tmp_path, name, held):
    run = run_of(BRIEF[name], tmp_path)
    inputs = inputs_of(run)
    features = weakref.ref(getattr(inputs, held))
    gc.disable()
    try:
        run.method.fit(inputs, [(run.problem, 0)], Monitor())
        del inputs
        assert features() is None
    finally:
        gc.enable()


def without_ids(run, _):
    return changed(run, source_speakers=(), target_speakers=())


def with_a_constant_feature(run, folder):
    return edited(run, folder, lambda values: values.index_fill_(-1, torch.tensor([0]), 3))


LIMITS = {
    "one target clip": lambda run, _: changed(run, target=run.problem.target[:1], target_speakers=(0,)),
    "three target clips": lambda run, _: changed(
        run, target=run.problem.target[:3], target_speakers=(0, 0, 1)
    ),
    "a speaker for each clip": lambda run, _: changed(
        run, source_speakers=tuple(range(32)), target_speakers=tuple(range(16))
    ),
    "no speaker ids": without_ids,
    "some speaker ids": lambda run, _: changed(
        run, source_speakers=(0, -1) * 16, target_speakers=(-1, 0) * 8
    ),
    "a class without a share": lambda run, _: changed(run, shares=(0.5, 0.5, 0)),
    "one class has all shares": lambda run, _: changed(run, shares=(0, 1, 0)),
    "a constant feature": with_a_constant_feature,
    "only constant features": lambda run, folder: edited(run, folder, torch.ones_like),
}


@pytest.mark.parametrize("limit", LIMITS.values(), ids=LIMITS)
@pytest.mark.parametrize("changes", [{}, {"components": 0, "crop_seconds": 1}], ids=["default", "crops"])
def test_a_problem_at_a_limit_gives_probabilities(tmp_path, changes, limit):
    run = limit(run_of(replace(BRIEF["sot"], **changes), tmp_path), tmp_path / "edited")
    probabilities, _, weights = outcome(run, tmp_path)
    np.testing.assert_allclose(
        probabilities["target"].sum(axis=1), np.ones(len(run.problem.target)), atol=1e-5
    )
    assert all(each.isfinite().all() for each in weights.values())


def test_on_one_layer_every_choice_of_layers_is_the_same(tmp_path):
    run = run_of(replace(BRIEF["sot"], components=0), tmp_path, layers=1)
    first, *others = (
        outcome(replace(run, method=replace(run.method, layers=layers)), tmp_path)
        for layers in ("middle", "mean", "learned", 0)
    )
    assert_same(others, [first] * 3)


def test_a_numbered_layer_is_all_that_is_read(tmp_path):
    run = changed(run_of(replace(BRIEF["sot"], layers=1), tmp_path), shares=(0.5, 0.3, 0.2))
    blanked = edited(run, tmp_path / "edited", lambda values: values * torch.tensor([[0], [1], [0]]))
    assert_same(outcome(run, tmp_path), outcome(blanked, tmp_path))


@pytest.mark.parametrize("layer", [-1, 1])
@pytest.mark.parametrize("crop_seconds", [None, 1])
def test_a_layer_that_the_upstream_lacks_is_refused_before_extraction(tmp_path, layer, crop_seconds):
    with pytest.raises(InputError, match=f"there is no layer {layer}: the layers are 0 to 0"):
        FeatureStore(tmp_path, resolve("fbank"), Source(layers=layer, crop_seconds=crop_seconds).feature_kind)


def test_components_of_inputs_that_are_not_standardised_are_refused():
    with pytest.raises(ValueError, match="`normalize: none` needs `components: 0`"):
        Sot(normalize="none", components=8)
