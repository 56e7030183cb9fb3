"""The target's class shares: as stated, checked and inferred, and in batches and searches."""

from dataclasses import replace

import numpy as np
import ot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import dirichlet_multinomial

import grid
from grid.config.loading import load_study
from grid.search.criteria import agreement, judge
from trainables.errors import InputError
from trainables.problem import Labelled, Problem
from trainables.results import Result
from trainables.shares import PRIOR_CLIPS, after_checking, even, inferred_shares
from trainables.training.batches import source_batches
from trainables.training.self_training import to_logits


def stated(study, shares):
    loaded = load_study(study, [f"tasks.across.shares={shares}"])
    return loaded.tasks["across"].class_shares(loaded.labels)


@pytest.mark.parametrize(
    ("typed", "shares"),
    [
        ("even", (0.25,) * 4),
        ("{neutral: 0.85}", (0.85, 0.05, 0.05, 0.05)),
        ("{Neutral: 85%}", (0.85, 0.05, 0.05, 0.05)),
        ("{sad: 0, angry: 0.5}", (0.25, 0.25, 0.5, 0)),
        ("{neutral: 0.33, happy: 0.33, angry: 0.33, sad: 0}", (1 / 3, 1 / 3, 1 / 3, 0)),
        ("null", ()),
    ],
)
def test_shares_as_they_are_typed(study, typed, shares):
    assert stated(study, typed) == pytest.approx(shares, abs=1e-5)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("{neutral: 85}", "from 0 to 1, as in 0.85"),
        ("{neutral: .nan}", "from 0 to 1"),
        ("{nuetral: 0.8}", "did you mean 'neutral'"),
        ("{neutral: 0.8, sad: 0.4}", "add up to 1.2"),
        ("{neutral: 0.2, happy: 0.2, angry: 0.2, sad: 0.2}", "add up to 0.8"),
        ("{neutral: 0.5, NEUTRAL: 0.2}", "appears twice"),
        ("balanced", "expected `even`"),
    ],
)
def test_mistaken_shares_are_refused(study, typed, words):
    with pytest.raises(InputError, match=rf"tasks\.across\.shares: .*{words}"):
        stated(study, typed)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60))
def test_checked_clips_give_the_posterior_mean(labels):
    counts = np.bincount(labels, minlength=4)
    priors = [PRIOR_CLIPS * even(4), np.full(4, 0.5)]
    odds = np.array([dirichlet_multinomial.pmf(counts, prior, len(labels)) for prior in priors])
    means = [(prior + counts) / (prior + counts).sum() for prior in priors]
    np.testing.assert_allclose(after_checking(even(4), labels), odds @ means / odds.sum())


def scores_of(shares, clips=600):
    random, classes = np.random.default_rng(0), len(shares)
    scores = 1.8 * np.eye(classes)[random.choice(classes, clips, p=shares)] + random.normal(
        0, 0.4, (clips, classes)
    )
    return scores - scores.mean(axis=1, keepdims=True) + random.normal(size=classes)


@pytest.mark.parametrize("classes", [2, 4, 7])
def test_scores_show_even_classes_and_a_common_one_wherever_they_lie(classes):
    assert inferred_shares(scores_of(even(classes)), pytest.fail)[0] == pytest.approx(even(classes))
    skewed = np.r_[np.full(classes - 1, 0.1 / (classes - 1)), 0.9]
    assert inferred_shares(scores_of(skewed), lambda: even(classes))[0] == pytest.approx(skewed, abs=0.03)


def test_scores_without_a_shape_leave_the_unadapted_shares():
    unadapted = np.array([0.1, 0.6, 0.2, 0.1])
    shares, clarity = inferred_shares(scores_of([1, 0, 0, 0]), lambda: unadapted)
    assert shares == pytest.approx(unadapted, abs=0.02) and clarity < 0.1


def test_meeting_uneven_shares_is_sinkhorns_transport():
    shares, scores = np.array([0.7, 0.1, 0.15, 0.05]), torch.from_numpy(scores_of(even(4), 200)) / 2
    scores = (
        scores - scores.mean(dim=0) + torch.from_numpy(np.random.default_rng(1).normal(size=scores.shape))
    )
    sharpness, bias = to_logits(scores, shares)
    plan = ot.sinkhorn(np.full(200, 1 / 200), shares, -(sharpness * scores).numpy(), reg=1)
    np.testing.assert_allclose((sharpness * scores + bias).softmax(dim=1), 200 * plan, atol=0.02)


def test_source_batches_have_the_shares_and_weigh_corpora_alike():
    labels, corpora = (
        np.r_[np.arange(400) % 3, np.arange(40) % 2],
        np.r_[np.zeros(400, int), np.ones(40, int)],
    )
    source = Labelled(tuple(map(str, range(440))), tuple(labels), tuple(corpora))
    plain = source_batches(np.random.default_rng(0), source, 500, 16).numpy()
    assert (corpora[plain].sum(axis=1) == 8).all() and len(set(plain.ravel())) == 440
    shared = source_batches(np.random.default_rng(0), source, 500, 16, (0.75, 0.25, 0)).numpy()
    assert (np.sort(labels[shared]) == [0] * 12 + [1] * 4).all()
    assert corpora[shared].mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.slow
def test_shares_change_only_the_runs_that_read_them(study, tmp_path, in_process):
    small = {"encoder": "mlp", "channels": 8, "embedding": 4, "steps": 2}
    study |= {"seeds": 1, "methods": dict.fromkeys(["source", "dat", "dasl", "sot"], small)}
    study["methods"] |= {"coral": {}, "auto": {}, "unshared": small | {"method": "sot", "use_shares": False}}
    study["methods"] |= {
        f"paper-{name}": small | {"method": name, "recipe": "paper"} for name in ("dat", "sot")
    }
    before, after = (
        grid.run(study, tmp_path, tasks=["across"], overrides=[f"tasks.across.shares={shares}"])
        for shares in ("null", "{neutral: 0.7}")
    )
    assert set(after["method"][before["run_id"] != after["run_id"]]) == {
        "auto",
        "dat",
        "dasl",
        "sot",
        "paper-sot",
    }


def test_with_known_shares_agreement_does_not_reward_carving_up_the_common_class():
    side, clips = Labelled(("v",), (0,)), tuple(map(str, range(100)))
    unknown = Problem(2, side, side, clips)

    def calling(rare):
        target = np.eye(2)[(np.arange(100) < rare).astype(int)]
        return Result(started=0, probabilities={"target": target, "validation": np.eye(2)[:1]})

    doubt = np.r_[np.full(5, 0.9), np.full(35, 0.1), np.full(60, 0.01)]
    reference = Result(started=0, probabilities={"target": np.c_[1 - doubt, doubt]})
    known = replace(unknown, shares=(0.9, 0.1))
    assert agreement(unknown, calling(40), reference) > agreement(unknown, calling(5), reference)
    assert agreement(known, calling(40), reference) < agreement(known, calling(5), reference)
    assert (
        judge(known, calling(0)).collapsed and not judge(replace(known, shares=(1, 0)), calling(0)).collapsed
    )
