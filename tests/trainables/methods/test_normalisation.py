"""Standardising, centring speakers and keeping components, against pandas and scikit-learn."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from trainables.features.cache import FeatureStore, Means
from trainables.methods.normalisation import normalisations, principal_axes
from trainables.problem import UNKNOWN_SPEAKER, Labelled, Problem
from trainables.training.inputs import TimeMeans
from trainables.training.self_training import HALF_TRUSTED_CLIPS
from trainables.upstreams.registry import Upstream

LAYERS, WIDTH, EVEN = 2, 8, (1 / 3,) * 3
TRAIN, SOURCE, TARGET = np.s_[:96], np.s_[:120], np.s_[120:]
SPEAKERS = np.r_[np.arange(120) // 24, np.arange(72) // 24]
# Two of the source's speakers mostly show one emotion.
LABELS = np.r_[[0] * 18 + [1, 2] * 3, [1] * 18 + [0, 2] * 3, np.arange(144) % 3]


def invent(root, labels=LABELS):
    """Return rows that add up a class, a voice, a domain and noise, and the inputs and problem with them."""
    random, features = np.random.default_rng(0), LAYERS * WIDTH
    classes = np.column_stack([random.permutation([-1.5, 0, 1.5]) for _ in range(features)])
    rows = classes[labels] + random.normal(0, 0.3, (5, features))[SPEAKERS] + 4
    rows += random.normal(0, 0.5, rows.shape)
    rows[TARGET] = 3 * rows[TARGET] + random.normal(size=features)
    names = tuple(f"{n:03}" for n in range(len(rows)))
    upstream = Upstream(family="fbank", layers=LAYERS, width=WIDTH, frames_per_second=1)
    store = FeatureStore(root, upstream, Means())
    store.add(dict(zip(names, (torch.tensor(row).float().view(LAYERS, -1) for row in rows), strict=True)))
    source = Labelled(names[SOURCE], tuple(labels[SOURCE].tolist()))
    problem = Problem(
        3,
        source.at(range(96)),
        source.at(range(96, 120)),
        names[TARGET],
        target_speakers=tuple(SPEAKERS[TARGET].tolist()),
        source_speakers=tuple(SPEAKERS[SOURCE].tolist()),
    )
    return rows, TimeMeans(store, names, torch.device("cpu")), problem


@pytest.fixture(scope="module")
def invented(tmp_path_factory):
    return invent(tmp_path_factory.mktemp("features"))


def applied(normalisation, rows, speakers=UNKNOWN_SPEAKER):
    speakers = torch.tensor(np.broadcast_to(speakers, len(rows)))
    return normalisation(torch.tensor(rows).float().view(-1, LAYERS, WIDTH), speakers).flatten(1).numpy()


def weighed(shares):
    """Weights with which the training clips have these class shares."""
    return (shares / np.bincount(LABELS[TRAIN]))[LABELS[TRAIN]]


def voices(rows, speakers):
    """Each row's speaker's mean, shrunk as for a speaker of 24 clips."""
    return 23 / (22 + HALF_TRUSTED_CLIPS) * pd.DataFrame(rows).groupby(speakers).transform("mean").to_numpy()


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("shares", [(), EVEN, (0.7, 0.2, 0.1), (0.5, 0, 0.5)], ids=str)
def test_each_domain_is_standardised_and_the_source_as_if_it_had_the_targets_shares(invented, shares):
    rows, means, problem = invented
    source, target = normalisations(means, problem, shares, "domains", 0)
    scaler = StandardScaler().fit(rows[TRAIN], sample_weight=weighed(shares) if shares else None)
    assert_close(applied(source, rows), scaler.transform(rows))
    assert_close(
        applied(target, rows[TARGET], SPEAKERS[TARGET]), StandardScaler().fit_transform(rows[TARGET])
    )


def test_by_the_source_both_domains_get_the_sources_map(invented):
    rows, means, problem = invented
    scaler = StandardScaler().fit(rows[TRAIN], sample_weight=weighed(EVEN))
    for normalisation in normalisations(means, problem, EVEN, "source", 0):
        assert_close(applied(normalisation, rows), scaler.transform(rows))


def test_a_source_speaker_loses_their_voice_but_not_their_emotions(invented):
    rows, means, problem = invented
    source, _ = normalisations(means, problem, EVEN, "speakers", 0)
    classes = pd.DataFrame(rows[TRAIN]).groupby(LABELS[TRAIN]).mean().to_numpy()
    centred = rows[SOURCE] - voices(rows[SOURCE] - classes[LABELS[SOURCE]], SPEAKERS[SOURCE])
    scaler = StandardScaler().fit(centred[TRAIN], sample_weight=weighed(EVEN))
    assert_close(applied(source, rows[SOURCE], SPEAKERS[SOURCE]), scaler.transform(centred))
    assert_close(applied(source, rows), scaler.transform(rows))


def test_a_target_speaker_loses_their_mean(invented):
    rows, means, problem = invented
    _, target = normalisations(means, problem, EVEN, "speakers", 0)
    rows, speakers = rows[TARGET], SPEAKERS[TARGET]
    centred = rows - voices(rows - rows.mean(axis=0), speakers)
    scaler = StandardScaler().fit(centred)
    assert_close(applied(target, rows, speakers), scaler.transform(centred))
    assert_close(applied(target, rows), scaler.transform(rows))


def test_a_target_speaker_with_one_emotion_keeps_it(tmp_path):
    rows, means, problem = invent(tmp_path, np.r_[LABELS[SOURCE], SPEAKERS[TARGET]])
    _, target = normalisations(means, problem, EVEN, "speakers", 0)
    assert_close(
        applied(target, rows[TARGET], SPEAKERS[TARGET]), StandardScaler().fit_transform(rows[TARGET])
    )


@pytest.mark.parametrize("ids", [(), (UNKNOWN_SPEAKER,)], ids=["none", "unknown"])
def test_without_speaker_ids_only_the_domains_are_standardised(invented, ids):
    rows, means, problem = invented
    unnamed = replace(problem, source_speakers=ids * 120, target_speakers=ids * 72)
    found, expected = (
        [applied(each, rows) for each in normalisations(means, given, EVEN, by, 0)]
        for given, by in ((unnamed, "speakers"), (problem, "domains"))
    )
    assert_close(found, expected)


@pytest.mark.parametrize("components", [0, 4])
def test_normalising_frames_normalises_their_mean(invented, components):
    _, means, problem = invented
    _, target = normalisations(means, problem, EVEN, "speakers", components)
    frames, speakers = torch.randn(3, 5, LAYERS, WIDTH), torch.tensor([2, UNKNOWN_SPEAKER, 0])
    assert_close(target(frames, speakers).mean(dim=1), target(frames.mean(dim=1), speakers))


def test_the_components_are_scikit_learns_followed_by_a_discriminant_for_each_class(invented):
    rows, means, problem = invented
    even = np.r_[48:96]
    source, _ = normalisations(
        means, replace(problem, train=problem.train.at(even), source_speakers=()), EVEN, "source", 4
    )
    found = applied(source, rows[even])
    expected = PCA(4).fit_transform(StandardScaler().fit_transform(rows[even]))
    np.testing.assert_allclose(abs(np.corrcoef(found[:, :4].T, expected.T)[:4, 4:]), np.eye(4), atol=1e-3)
    assert (np.diff(found[:, :4].std(axis=0)) <= 0).all()
    assert np.mean(found[:, 4:].argmax(axis=1) == LABELS[even]) > 0.95


@pytest.mark.parametrize("shape", [(200, 60), (40, 90)], ids=["more clips than features", "fewer"])
def test_principal_axes_are_scikit_learns_whatever_the_random_state(shape):
    random = np.random.default_rng(0)
    rows = random.normal(size=shape) * random.permutation(0.85 ** np.arange(shape[1]))
    rows -= rows.mean(axis=0)
    expected, state = PCA(5, svd_solver="full").fit(rows), torch.manual_seed(1).get_state()
    axes, variances = principal_axes(torch.tensor(rows), 5)
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_allclose(abs(expected.components_ @ axes.numpy()), np.eye(5), atol=1e-4)
    np.testing.assert_allclose(variances, expected.singular_values_**2, rtol=1e-5)
    torch.manual_seed(2)
    assert torch.equal(principal_axes(torch.tensor(rows), 5)[0], axes)
