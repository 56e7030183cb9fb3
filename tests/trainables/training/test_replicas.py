"""Two data-parallel processes against one. `test_on_ray.py` has them on Ray Train."""

import sys
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
import torch
from torch import distributed, multiprocessing

from tests.helpers.support import finish, synthetic
from tests.trainables.test_runs import paper, with_speakers
from trainables.methods import Probe, Sot
from trainables.models.classifier import Classifier
from trainables.models.ecapa import Ecapa
from trainables.results import ResultStore
from trainables.runs import Run
from trainables.training.objective import Encoded
from trainables.training.replicas import Replicas

CPU = torch.device("cpu")
SMALL = {"encoder": "mlp", "channels": 16, "embedding": 8, "steps": 12, "batch_size": 6, "lr": 0.01}
SOT = paper(Sot, alpha=0.3, beta=0.5, **SMALL)
NOISY = Sot(noise=1.0, refit=True, **SMALL | {"steps": 6})


def terms_of(embeddings, logits):
    labels = torch.arange(SOT.batch_size) % 3
    batch = Encoded(embeddings.split(SOT.batch_size), logits.split(SOT.batch_size), labels, torch.ones(()))
    return SOT.objective(3)(batch)


def transport(replicas):
    """The loss, and its gradient by the embeddings of which each replica holds only its share."""
    torch.manual_seed(0)
    embeddings = torch.nn.Parameter(torch.randn(3 * SOT.batch_size, SOT.embedding))
    gathered = replicas.gather(replicas.share(embeddings))
    loss = terms_of(gathered, gathered[:, :3])["transport"]
    loss.backward()
    replicas.average_gradients([embeddings])
    return {"loss": loss.detach(), "gradient": embeddings.grad}


def ecapa_step(replicas):
    torch.manual_seed(0)
    model, crops = Classifier(Ecapa(5, 16), 2, SOT.embedding, 3), torch.randn(3 * SOT.batch_size, 9, 2, 5)
    replicas.sync_batch_norms(model.encoder)
    loss = terms_of(*model.head(replicas.gather(model.encode(replicas.share(crops)))))["loss"]
    loss.backward()
    replicas.average_gradients(list(model.parameters()))
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    return {"loss": loss.detach(), **gradients, **dict(model.named_buffers())}


def replica(rank, folder, runs):
    torch.set_num_threads(1)
    address, timeout = f"file://{folder}/group", timedelta(minutes=3)
    distributed.init_process_group("gloo", address, timeout, world_size=2, rank=rank)
    try:
        torch.save([transport(Replicas(2)), ecapa_step(Replicas(2))], folder / f"{rank}.pt")
        for run in runs:
            finish(run, folder / f"rank-{rank}", CPU)
    finally:
        distributed.destroy_process_group()


def second_process(_, folder, runs):
    replica(1, folder, runs)
    # A fresh process is costly, so this one also shows what training imports.
    for method in Probe(steps=5), Sot(encoder="mlp", steps=5, adabn=True):
        features, [(problem, _), _] = synthetic(folder, method.feature_kind, clips=36)
        assert not finish(Run(method, features, problem, 0), folder, CPU).error
    (folder / "modules").write_text(" ".join(sys.modules))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """The folder and the runs of two replicas, of which this process was the first."""
    folder = tmp_path_factory.mktemp("replicas")
    runs = []
    for method in SOT, NOISY, replace(NOISY, crop_seconds=1):
        features, [(problem, _), _] = synthetic(folder / "cache", method.feature_kind, shift=1)
        runs.append(Run(replace(method, replicas=2), features, with_speakers(problem), 0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        second = multiprocessing.spawn(second_process, (folder, runs), join=False, daemon=True)
        replica(0, folder, runs)
        second.join()
    return folder, runs


@pytest.mark.slow
def test_training_does_not_import_the_compiler(pair):
    modules = (pair[0] / "modules").read_text().split()
    assert "trainables.training.adam" in modules and "torch._dynamo" not in modules


@pytest.mark.slow
def test_two_replicas_compute_what_one_process_does(pair):
    folder, runs = pair
    alone = transport(Replicas(1))
    assert alone["loss"] > 0.05 and alone["gradient"][:12].norm(dim=1).min() > 0
    for rank in range(2):
        on_embeddings, through_ecapa = torch.load(folder / f"{rank}.pt")
        torch.testing.assert_close(on_embeddings, alone, rtol=0, atol=0)
        torch.testing.assert_close(through_ecapa, ecapa_step(Replicas(1)), rtol=1e-3, atol=1e-4)

    for run in runs:
        together = ResultStore(folder / "rank-0").load(run.id)
        single = finish(replace(run, method=run.method.alone()), folder, CPU)
        np.testing.assert_allclose(together.curves["transport"], single.curves["transport"], atol=1e-4)
        torch.testing.assert_close(together.probabilities, single.probabilities, atol=0.01, rtol=0)
    assert not (folder / "rank-1").exists()


def test_replicas_must_divide_the_batch():
    with pytest.raises(ValueError, match="divide"):
        replace(SOT, replicas=4)
