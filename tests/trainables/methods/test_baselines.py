"""DAT, DASL and AdaBN, against their definitions."""

import numpy as np
import pytest
import torch
from scipy.special import entr, expit, log_softmax, softmax
from torch.nn import functional

from tests.helpers.support import finish, synthetic
from tests.trainables.test_runs import paper
from trainables.methods import Adabn, Dasl, Dat, Source
from trainables.metrics import unweighted_accuracy
from trainables.runs import Run
from trainables.training.objective import Encoded

LABELS = torch.tensor([0, 1, 2, 0])
RAMPED = 2 / (1 + np.exp(-10 * 0.3)) - 1
IS_TARGET = torch.tensor([0.0] * 4 + [1.0] * 4)


def step(method):
    torch.manual_seed(0)
    objective = method.objective(3)
    embeddings, logits = torch.randn(8, 5, requires_grad=True), torch.randn(8, 3)
    terms = objective(Encoded(embeddings.split(4), logits.split(4), LABELS, torch.tensor(0.3)))
    terms["loss"].backward()
    # In both methods the head learns from this loss alone.
    domain = functional.binary_cross_entropy(objective.head(embeddings)[:, 0].sigmoid(), IS_TARGET)
    to_embeddings, to_head = torch.autograd.grad(domain, [embeddings, objective.head[0].weight])
    torch.testing.assert_close(objective.head[0].weight.grad, to_head)
    return terms, objective, embeddings, logits.numpy(), to_embeddings


def test_dat_turns_the_domain_gradient_round_for_the_encoder():
    *_, embeddings, _, to_embeddings = step(Dat(embedding=5, reversal=0.4))
    torch.testing.assert_close(embeddings.grad, -0.4 * RAMPED * to_embeddings)


def test_dasl_has_the_loss_that_the_docs_give():
    terms, objective, embeddings, logits, _ = step(Dasl(embedding=5, confusion=0.3, soft_label=0.7))
    guesses = expit(objective.head(embeddings).detach().numpy())
    entropy = (entr(guesses) + entr(1 - guesses)).mean()
    source, target = logits[:4] / 2, logits[4:] / 2
    soft_labels = np.array([softmax(source, axis=1)[LABELS.numpy() == k].mean(axis=0) for k in range(3)])
    soft = -(soft_labels[target.argmax(axis=1)] * log_softmax(target, axis=1)).sum(axis=1).mean()
    adaptation = terms["loss"] - terms["cross_entropy"] - terms["domain"]
    assert adaptation.item() == pytest.approx(RAMPED * (0.7 * soft - 0.3 * entropy), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["mlp", "ecapa"])
def test_adabn_is_the_source_model_with_the_targets_statistics(tmp_path, encoder, device):
    small = {"encoder": encoder, "channels": 16, "embedding": 8, "lr": 0.01, "crop_seconds": 1}
    small["steps"] = 20 if encoder == "ecapa" else 60
    features, [(problem, truth), _] = synthetic(tmp_path, paper(Source).feature_kind, shift=6)
    before, after = (
        finish(Run(paper(kind, **small), features, problem, 0), tmp_path, device).probabilities
        for kind in (Source, Adabn)
    )
    assert np.array_equal(before["validation"], after["validation"])
    assert unweighted_accuracy(truth, before["target"]) < 90
    assert unweighted_accuracy(truth, after["target"]) > 95
