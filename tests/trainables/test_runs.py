from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.helpers.support import finish, stored_weights, synthetic
from trainables.features.cache import FeatureStore
from trainables.methods import Adabn, Auto, Coral, Dasl, Dat, Linear, Probe, Sot, Source, Standardize
from trainables.metrics import unweighted_accuracy
from trainables.problem import Labelled, Problem
from trainables.results import ResultStore
from trainables.runs import Run
from trainables.upstreams.registry import resolve

SMALL = {"channels": 20, "embedding": 8, "steps": 30, "batch_size": 16, "lr": 0.01}
ECAPA = SMALL | {"encoder": "ecapa", "crop_seconds": 1, "steps": 15}


def paper(kind, **settings):
    return kind(**kind.recipes["paper"] | settings)


METHODS = {
    "probe": Probe(steps=60, lr=0.01),
    "source": Source(layers=1, **SMALL),
    "sot": Sot(**SMALL),
    "sot-mlp": Sot(encoder="mlp", layers="learned", crop_seconds=1, **SMALL),
    "sot-crops": Sot(encoder="mlp", crop_seconds=1, components=6, **SMALL),
    "sot-ecapa": Sot(components=6, **ECAPA),
    "sot-paper": paper(Sot, encoder="mlp", layers="learned", crop_seconds=1, **SMALL | {"steps": 60}),
    "adabn-ecapa": paper(Adabn, **ECAPA | {"steps": 20}),
    "dat": Dat(layers="learned", **SMALL),
    "dasl": Dasl(adabn=True, **SMALL),
}
CLOSED_FORM = {method.name: method() for method in (Linear, Standardize, Coral, Auto)}


def with_speakers(problem):
    """Give a `synthetic` problem six training speakers, two for validation and three in the target."""
    source, target = len(problem.source.clips), len(problem.target)
    return replace(
        problem,
        source_speakers=tuple(8 * n // source for n in range(source)),
        target_speakers=tuple(3 * n // target for n in range(target)),
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", (METHODS | CLOSED_FORM).values(), ids=METHODS | CLOSED_FORM)
def test_a_run_learns_repeats_exactly_and_stores_its_model(tmp_path, method, device):
    features, [(problem, truth), _] = synthetic(tmp_path, method.feature_kind)
    problem = with_speakers(problem)
    run = Run(method, features, problem, seed=1)
    target = finish(run, tmp_path, device).probabilities["target"]
    assert unweighted_accuracy(truth, target) > 85

    # Repeatability shows within a few steps.
    brief = replace(run, method=method.shortened(0.1), keep_model=False)
    first, again, other_seed = (
        finish(replace(brief, seed=seed), tmp_path, device).probabilities["target"] for seed in (1, 1, 2)
    )
    assert np.array_equal(again, first)
    assert np.array_equal(other_seed, first) == (method.name in CLOSED_FORM)

    weights = stored_weights(run, tmp_path)
    few = problem.target[::7]
    np.testing.assert_allclose(
        method.predict(weights, method.inputs(features, few, device), few, problem.target_speakers[::7]),
        target[::7],
        atol=0.02 if device.type == "cuda" else 1e-5,
    )


@pytest.mark.slow
def test_transport_draws_a_shifted_target_to_the_source(tmp_path, device):
    sot = replace(METHODS["sot-paper"], margin="none", eta=5)
    features, [(problem, _), _] = synthetic(tmp_path, sot.feature_kind, shift=2)
    on, off = (
        finish(Run(each, features, problem, 0), tmp_path, device) for each in (sot, replace(sot, eta=0))
    )
    assert on.curves["transport"][-1][1] < off.curves["transport"][-1][1] / 2


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("name", ["source", "sot", "sot-mlp", "sot-crops", "sot-paper", "dat"])
def test_a_gpu_draws_the_same_batches_and_noise_as_the_cpu(tmp_path, name, device):
    method = replace(METHODS[name], steps=6, lr=1e-4)
    features, [(problem, _), _] = synthetic(tmp_path, method.feature_kind, shift=1)
    run = Run(method, features, with_speakers(problem), 0)
    on_cpu, on_gpu = (finish(run, tmp_path, each) for each in (torch.device("cpu"), device))
    np.testing.assert_allclose(on_gpu.curves["loss"], on_cpu.curves["loss"], atol=0.02)
    np.testing.assert_allclose(on_gpu.probabilities["target"], on_cpu.probabilities["target"], atol=0.02)


@pytest.mark.parametrize("name", ["probe", "sot", "sot-paper"])
def test_divergence_is_a_stored_result(tmp_path, name, device):
    method = replace(METHODS[name], lr=1e30, steps=10)
    features, [(problem, _), _] = synthetic(tmp_path, method.feature_kind)
    assert finish(Run(method, features, problem, 0), tmp_path, device).error.startswith("diverged")


def test_a_map_is_drawn_only_if_asked_for(tmp_path):
    method = replace(METHODS["sot"], steps=2)
    features, [(problem, _), _] = synthetic(tmp_path, method.feature_kind)
    run, cpu = Run(method, features, problem, 0), torch.device("cpu")
    assert finish(run, tmp_path, cpu).views.keys() == {"source_map", "target_map", "transported"}
    assert finish(replace(run, draws_map=False), tmp_path, cpu).views.keys() == {"transported"}


def test_a_torn_result_counts_as_not_run(tmp_path):
    features, [(problem, _), _] = synthetic(tmp_path, METHODS["probe"].feature_kind)
    run, store = Run(METHODS["probe"], features, problem, 0), ResultStore(tmp_path)
    assert finish(run, tmp_path, torch.device("cpu"))
    store.path(run.id).write_bytes(store.path(run.id).read_bytes()[:-1])
    assert store.load(run.id) is None


@pytest.mark.parametrize(
    ("method", "run_id"),
    [
        (Probe(), "3d1e9c007a7a6d1a49ec5f76add16928"),
        (paper(Source), "c6e0ac091edfffde60d618d6f76df015"),
        (paper(Source, encoder="mlp"), "e42dee3c143d4275f0e78dfe1690c00c"),
        (paper(Adabn), "f9f93ef3b94d8fd7775b45d54aa28cb2"),
        (paper(Adabn, encoder="mlp"), "438736eb9d1cb7847322111e83a08bfd"),
        (paper(Dat), "63d2a7f8e62d5501abfdc3a61bc1b5ff"),
        (paper(Dat, encoder="mlp"), "5636ff595e4c5d52a182bca467188aaf"),
        (paper(Dasl), "df4846101cba83bd598c1019b3ea0b70"),
        (paper(Dasl, encoder="mlp"), "09a8b14f02d92400a39ce5a071c6397f"),
        (paper(Sot), "8100b6a759fbac049c388d17f63604ef"),
        (paper(Sot, encoder="mlp"), "aa34084d57b37a4be92cc305d05bd68b"),
    ],
)
def test_ids_are_those_that_stored_studies_have(tmp_path, method, run_id):
    """If an id changes, users' finished runs are computed again. See docs/architecture.md."""
    problem = Problem(2, Labelled(("a", "b"), (0, 1)), Labelled(("c",), (0,)), ("d",))
    run = Run(method, FeatureStore(tmp_path, resolve("fbank"), method.feature_kind), problem, 0)
    assert run.id == run_id

    # None of them reads speakers, and only SOT reads shares.
    told = replace(problem, target_speakers=(0,), source_speakers=(0, 0, 1), shares=(0.75, 0.25))
    with_shares = {"ecapa": "86a19ce993f35924b991e5300d246fec", "mlp": "35b817655e8c6d7f8c2ca29162ce748e"}
    assert replace(run, problem=told).id == (with_shares[method.encoder] if method.name == "sot" else run_id)
