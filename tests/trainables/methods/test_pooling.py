"""Several sources in one task."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import grid
from grid.config.loading import load_study
from grid.planning.plan import make_plan
from tests.helpers.support import finish, predictions, synthetic
from tests.trainables import test_runs
from trainables.errors import InputError
from trainables.features.cache import FeatureStore, Frames, Means
from trainables.methods import METHODS, Source
from trainables.problem import Labelled
from trainables.runs import Run
from trainables.training import memory
from trainables.training.inputs import FrameCrops, MeanCrops, TimeMeans
from trainables.training.ridge import BalancedRidge
from trainables.upstreams.registry import Upstream

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")


@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize(
    ("kind", "feature_kind"), [(TimeMeans, Means()), (MeanCrops, Frames(0)), (FrameCrops, Frames(0))]
)
def test_a_source_that_is_uneven_or_lacks_a_class_is_still_laid_on_the_other(
    tmp_path, monkeypatch, kind, feature_kind, held
):
    monkeypatch.setattr("trainables.training.inputs.can_hold", lambda *_: held and memory.can_hold(*_))
    random = torch.Generator().manual_seed(0)
    classes, offset = torch.randn(3, 1, 6, generator=random), 5 * torch.randn(1, 6, generator=random)
    labels, corpora = [0, 1, 2] * 200 + [0] * 500 + [1] * 100 + [2], [0] * 600 + [1] * 600 + [1]
    frames = 0.2 * classes[labels] + torch.tensor(corpora)[:, None, None] * offset
    frames += torch.randn(frames.shape, generator=random)
    names = tuple(f"{n:04}" for n in range(len(labels)))
    features = FeatureStore(
        tmp_path, Upstream(family="fbank", layers=1, width=6, frames_per_second=1), feature_kind
    )
    features.add(
        {
            name: feature_kind.reduce(clip.expand(2, 1, 6)).contiguous()
            for name, clip in zip(names, frames, strict=True)
        }
    )
    inputs = kind(features, names, CPU)
    aligned = inputs.aligned(Labelled(names[:-1], tuple(labels[:-1]), tuple(corpora[:-1])))
    before, after = (each.time_means(inputs.rows(names)) for each in (inputs, aligned))
    assert (before[0:600:3].mean(dim=0) - before[600:1100].mean(dim=0)).abs().max() > 3
    torch.testing.assert_close(after[0:600:3].mean(dim=0), after[600:1100].mean(dim=0), atol=0.25, rtol=0)
    assert after[-1].equal(before[-1])


def test_the_ridge_weighs_each_class_and_each_corpus_in_it_the_same():
    rows = np.random.default_rng(0).normal(size=(36, 5))
    labels, corpora = [0] * 20 + [1] * 6 + [2] * 4 + [0] * 2 + [1] * 4, [0] * 30 + [1] * 6
    weights = np.repeat([1 / 40, 1 / 12, 1 / 4, 1 / 4, 1 / 8], [20, 6, 4, 2, 4]) / 3
    expected = Ridge(alpha=0.05).fit(rows, np.eye(3)[labels] - 1 / 3, sample_weight=weights)
    weight, _ = BalancedRidge(torch.tensor(rows), Labelled((), tuple(labels), tuple(corpora)), 3).solve(0.01)
    np.testing.assert_allclose(weight, expected.coef_.T, atol=1e-9)


SMALL = {"channels": 8, "embedding": 4, "steps": 3, "batch_size": 16}
BRIEF = {
    name: kind(**SMALL if issubclass(kind, Source) else {"steps": 5} if name == "probe" else {})
    for name, kind in METHODS.items()
} | {name: test_runs.METHODS[name].shortened(0.1) for name in ("sot-crops", "sot-paper")}


@pytest.mark.parametrize("method", BRIEF.values(), ids=BRIEF)
def test_moving_two_sources_apart_changes_no_methods_predictions(tmp_path, method):
    features, [(problem, _), _] = synthetic(tmp_path / "together", method.feature_kind)
    train, validation = (
        replace(side, corpora=tuple(int(clip) % 2 for clip in side.clips))
        for side in (problem.train, problem.validation)
    )
    problem, apart = (
        replace(problem, train=train, validation=validation),
        replace(features, root=tmp_path / "apart"),
    )
    shifts = {
        clip: 2 * corpus - 1
        for clip, corpus in zip(problem.source.clips, problem.source.corpora, strict=True)
    }
    clips = sorted(problem.clips)
    apart.add(
        {clip: own + shifts.get(clip, 0) for clip, own in zip(clips, features.load(clips), strict=True)}
    )
    first, second = (finish(Run(method, each, problem, 0), each.root, CPU) for each in (features, apart))
    np.testing.assert_allclose(first.probabilities["target"], second.probabilities["target"], atol=0.02)


def test_each_source_validates_on_its_own_speakers_and_namesakes_stay_apart(pooled):
    plan = make_plan(load_study(pooled))
    problem = plan.tasks[0].folds[0].problem
    trained, held = np.split(problem.source_speakers, [len(problem.train.clips)])
    assert set(problem.validation.corpora) == {0, 1} and not set(trained) & set(held)
    assert len(set(problem.source_speakers)) == 8
    turned = make_plan(load_study(pooled, ["tasks.across.source=[hall, studio]"]))
    assert turned.tasks[0].folds[0].problem == problem


def test_a_list_of_one_source_is_that_source(study):
    alone, listed = (
        make_plan(load_study(study, [f"tasks.across.source={s}"])) for s in ("studio", "[studio]")
    )
    assert [system.run(0).id for system in alone.systems] == [system.run(0).id for system in listed.systems]


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("{source: [studio, hall]}", "several sources need a `target`"),
        ("{source: [studio, phone], target: phone}", "another corpus as its `target`"),
        ("{source: [studio, Studio], target: phone}", "appears twice"),
        ("{source: [studio, hal], target: phone}", "did you mean 'hall'"),
        ("{source: [], target: phone}", "at least 1"),
        ("{source: [studio, copy], target: phone}", "the same audio is .* in two sources"),
        (
            "{source: [studio, hall], target: phone, labels: [sad, calm]}",
            "hall has no clip labelled sad, calm",
        ),
        (
            "{source: [studio, hall], target: phone, labels: [happy, calm]}",
            "sources has no clip labelled calm",
        ),
        ("{leave_one_out: [studio]}", "at least 2"),
        ("{leave_one_out: [studio, hall], target: phone}", "takes no `target`"),
        ("{target: phone}", "needs a `source`"),
    ],
)
def test_mistakes_are_named(pooled, task, words):
    pooled["corpora"]["copy"] = pooled["corpora"]["studio"]
    with pytest.raises(InputError, match=words):
        make_plan(load_study(pooled, [f"tasks.across={task}"]))


def test_leave_one_out_makes_tasks_that_can_be_chosen_run_and_exported(pooled, tmp_path, in_process):
    pooled["tasks"]["open"] = {"leave_one_out": ["studio", "hall", "phone"], "shares": "even"}
    assert list(load_study(pooled, tasks=["open"]).tasks) == ["open-studio", "open-hall", "open-phone"]
    results = grid.run(pooled, tmp_path / "out", tasks=["open-phone", "open-hall"])
    assert set(results["task"]) == {"open-phone", "open-hall"} and results["ua"].notna().all()
    grid.export(tmp_path / "out", tmp_path / "model", task="open-phone")
    grid.run(tmp_path / "model/study.yaml", tmp_path / "again")
    assert predictions(tmp_path / "again").equals(predictions(tmp_path / "model"))
