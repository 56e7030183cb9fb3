from dataclasses import replace
from itertools import permutations

import numpy as np
import ot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime, linear_sum_assignment
from scipy.spatial.distance import cdist, cosine
from scipy.special import expit, log_softmax, softmax

from tests.trainables.test_runs import paper
from trainables.errors import DivergedError
from trainables.methods import Sot
from trainables.methods.sot import exact_plan
from trainables.training.graphs import on_host
from trainables.training.objective import Encoded

CLIPS, WIDTH, CLASSES = 5, 6, 3
SOT = paper(Sot, embedding=WIDTH, alpha=0.3, beta=0.5, b=1.1, scale=4, eta=0.7, mu=0.4)
NOISY = replace(SOT, noise=1.0, compare="labels")
VALUES = torch.tensor(np.random.default_rng(0).normal(size=(3, CLIPS, WIDTH + CLASSES)))
LABELS = [0, 1, 2, 0, 1]


def terms_of(sot, values, labels, progress=1.0):
    """Values are [view, clip, embedding then logits]."""
    torch.manual_seed(0)
    objective = sot.objective(CLASSES).double()
    batch = Encoded(
        values[..., : sot.embedding].unbind(),
        values[..., sot.embedding :].unbind(),
        torch.tensor(labels),
        torch.tensor(progress, dtype=torch.float64),
    )
    return objective(batch), objective


def reference_loss(sot, values, held, labels, predictor):
    """Eq. 3 to 10 in NumPy, the plan by trying every pairing. What has no gradient comes from `held`.

    With noise, the clean second view gives the plan and the margin's weights, and the first the distances.
    """

    def cost(values, view=1):
        embeddings, probabilities = values[..., :WIDTH], softmax(values[..., WIDTH:], axis=2)
        source = np.eye(CLASSES)[labels] if sot.compare == "labels" else probabilities[0]
        return sot.alpha * cdist(embeddings[0], embeddings[view]) + sot.beta * cdist(
            source, probabilities[view]
        )

    fixed, rows = cost(held, view=2 if sot.noise else 1), range(CLIPS)
    weights = {
        "soft": expit(-sot.scale * (fixed - sot.b)),
        "hard": fixed <= sot.b,
        "none": np.ones_like(fixed),
    }[sot.margin]
    solved = fixed * weights if sot.plan == "weighted" else fixed
    pairing = min(permutations(rows), key=lambda columns: solved[rows, columns].sum())
    transport = (cost(values) * weights)[rows, pairing].mean()

    w1, b1, w2, b2 = predictor
    predicted = np.maximum(values[..., :WIDTH] @ w1.T + b1, 0) @ w2.T + b2
    simsiam = np.mean(
        [cosine(predicted[a, n], held[b, n, :WIDTH]) - 1 for a, b in ((1, 2), (2, 1)) for n in rows]
    )
    cross_entropy = -log_softmax(values[0, :, WIDTH:], axis=1)[rows, labels].mean()
    return cross_entropy + sot.eta * transport + sot.mu * simsiam


@pytest.mark.parametrize(
    "changes", [{}, {"margin": "hard"}, {"margin": "none"}, {"plan": "weighted"}], ids=str
)
@pytest.mark.parametrize(
    ("sot", "seed"),
    [
        *((sot, seed) for sot in (SOT, NOISY) for seed in range(3)),
        (replace(SOT, noise=1.0), 0),
        (replace(SOT, compare="labels"), 0),
    ],
)
def test_the_loss_and_its_gradient_follow_the_equations(sot, seed, changes):
    sot, random = replace(sot, **changes), np.random.default_rng(seed)
    values, labels = random.normal(size=(3, CLIPS, WIDTH + CLASSES)), random.integers(CLASSES, size=CLIPS)
    tensor = torch.tensor(values, requires_grad=True)
    terms, objective = terms_of(sot, tensor, labels)
    terms["loss"].backward()

    def expected(flat):
        predictor = [weight.detach().numpy() for weight in objective.parameters()]
        return reference_loss(sot, flat.reshape(values.shape), values, labels, predictor)

    assert terms["loss"].item() == pytest.approx(expected(values), abs=1e-10)
    np.testing.assert_allclose(
        tensor.grad.flatten(), approx_fprime(values.flatten(), expected, 1e-7), atol=1e-6
    )


def test_a_case_worked_by_hand():
    # The pairs are (0,0)-(3,4) and (100,0)-(100,10): costs 0.5 and 1, so weights σ(2.5) = 0.924142 and 0.5.
    embeddings = [[[0, 0], [100, 0]], [[100, 10], [3, 4]], [[1, 0], [0, 1]]]
    values = torch.cat([torch.tensor(embeddings).double(), torch.zeros(3, 2, 2)], dim=2).requires_grad_()
    terms, _ = terms_of(paper(Sot, embedding=2), values, [0, 1])
    terms["transport"].backward()
    assert terms["transport"].item() == pytest.approx((0.5 * 0.924142 + 0.5) / 2)
    assert terms["matched_weight"].item() == pytest.approx((0.924142 + 0.5) / 2)
    pull = 0.1 / 2 * np.array([[-0.6 * 0.924142, -0.8 * 0.924142], [0, -0.5]])
    np.testing.assert_allclose(values.grad[0, :, :2], pull, rtol=1e-5)
    assert values.grad.isfinite().all()  # The predictions are equal, where a distance has no derivative.


@pytest.mark.parametrize(
    ("ramp", "progress", "share"), [(0, 0, 1), (0.4, 0, 0), (0.4, 0.2, 0.25), (0.4, 0.4, 1), (0.4, 0.9, 1)]
)
def test_the_ramp_raises_the_transport_alone_as_a_square(ramp, progress, share):
    full, ramped = (terms_of(replace(NOISY, ramp=each), VALUES, LABELS, progress)[0] for each in (0, ramp))
    assert ramped["transport"] == full["transport"] > 0.01
    torch.testing.assert_close(full["loss"] - ramped["loss"], (1 - share) * NOISY.eta * full["transport"])


@pytest.mark.parametrize("sot", [SOT, NOISY], ids=["paper", "noisy"])
def test_the_redundant_direction_changes_nothing(sot):
    scaled = replace(
        sot, alpha=sot.alpha * 4, beta=sot.beta * 4, b=sot.b * 4, scale=sot.scale / 4, eta=sot.eta / 4
    )
    torch.testing.assert_close(*(terms_of(each, VALUES, LABELS)[0]["loss"] for each in (scaled, sot)))
    assert scaled.derived() == pytest.approx(sot.derived())


@given(st.integers(0, 10**6), st.integers(2, 24), st.sampled_from([1e-3, 1, 100, 1e4]))
def test_plans_are_those_of_ot_emd_and_of_an_assignment(seed, size, scale):
    cost = scale * np.random.default_rng(seed).random((size, size), dtype=np.float32)
    plan = on_host(exact_plan, torch.from_numpy(cost)).numpy()
    np.testing.assert_allclose(plan, ot.emd(ot.unif(size), ot.unif(size), cost.astype(float)), atol=1e-7)
    np.testing.assert_allclose([plan.sum(axis=0), plan.sum(axis=1)], 1 / size, rtol=1e-6)
    assert (plan * cost).sum() == pytest.approx(cost[linear_sum_assignment(cost)].mean(), rel=1e-5)


def test_a_cost_that_is_not_finite_is_divergence():
    with pytest.raises(DivergedError):
        exact_plan(np.array([[1, np.nan], [0, 1]]))
