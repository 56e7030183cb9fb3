"""The training loop of every method that has an encoder. The methods differ only in their objective."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainables.errors import DivergedError
from trainables.models.classifier import Classifier
from trainables.problem import Curves, Problem
from trainables.training.adam import Adam
from trainables.training.batches import shuffled_batches, source_batches
from trainables.training.graphs import GraphedStep, outside_graph
from trainables.training.inputs import Crops
from trainables.training.monitor import Checkpoint, Monitor, prefixed
from trainables.training.objective import Encoded, Objective
from trainables.training.replicas import Replicas

CURVE_POINTS = 10

type Batch = tuple[Tensor, Tensor, Tensor]  # Crops, the source's labels, and the fraction of steps done.


class Domains(NamedTuple):
    """The inputs of each side. They differ if each is normalised by itself."""

    source: Crops  # The training and validation clips, for training.
    validation: Crops  # The validation clips as those of new speakers, for scoring.
    target: Crops


def train(
    model: Classifier,
    objective: Objective,
    domains: Domains,
    problem: Problem,
    *,
    seed: int,
    shares: Sequence[float],
    steps: int,
    batch_size: int,
    crop_seconds: float,
    noise: float,
    lr: float,
    weight_decay: float,
    refit: bool,
    replicas: Replicas,
    monitor: Monitor,
) -> tuple[dict[str, Tensor], dict[str, Tensor], Curves]:
    """Train with Adam and cosine decay, and keep the last step's weights: validation only draws a curve.

    With `refit`, training then starts again with the validation speakers too. Return the final weights,
    and the weights and curves from without those speakers.
    """
    device, frames = domains.source.device, domains.source.frames_in(crop_seconds)
    source_random, target_random, crop_random, step_random = np.random.default_rng(seed).spawn(4)
    sides = [problem.train, problem.source] if refit else [problem.train]
    total, views = len(sides) * steps, objective.target_views
    source = torch.cat([source_batches(source_random, side, steps, batch_size, shares) for side in sides]).to(
        device
    )
    target = shuffled_batches(target_random, len(problem.target), total, batch_size).to(device)
    labels = torch.tensor(sides[-1].labels, device=device)[source]
    source_rows = domains.source.rows(sides[-1].clips)[source]
    rows = torch.cat([source_rows, domains.target.rows(problem.target)[target].repeat(1, views)], dim=1)
    positions = torch.from_numpy(crop_random.random(rows.shape, dtype=np.float32)).to(device)
    rows, positions = (replicas.share(each.T).T for each in (rows, positions))
    rates = (lr * (1 + torch.cos(math.pi * torch.arange(steps) / steps)) / 2).tolist()
    progress = torch.arange(steps, device=device) / steps
    step_seeds = step_random.integers(2**32, size=total).tolist()

    def crops_from(step: int) -> Iterator[Tensor]:
        own = batch_size // replicas.count
        parts = [(domains.source, slice(own)), *[(domains.target, slice(own, None))] * bool(views)]
        cut = (inputs.cut_each(rows[step:, at], positions[step:, at], frames) for inputs, at in parts)
        return map(torch.cat, zip(*cut, strict=True))

    def add_noise(crops: Tensor) -> None:
        """Disturb the source and the target's first view. A crop's frames move alike, or it would cancel."""
        drawn = replicas.share(torch.randn(min(2, 1 + views) * batch_size, *crops.shape[-2:])).to(device)
        crops[: len(drawn)].add_(drawn[:, None] if crops.ndim == 4 else drawn, alpha=noise)

    trainer = _Trainer(model, objective, (next(crops_from(0)), labels[0], progress[0]), replicas)
    totals, initial = trainer.totals, Checkpoint(_cloned(trainer.state()) if refit else {}, None)
    held_out = _cloned(model.state_dict()) if refit else {}
    curves: Curves = {}

    def state() -> dict[str, Tensor]:
        return trainer.state() | prefixed("held_out.", held_out)

    def snapshot() -> Checkpoint:
        return Checkpoint(state(), {"curves": curves, "terms": list(totals)})

    def restore(saved: Checkpoint) -> None:
        curves.update(saved.facts["curves"])
        totals.update({name: torch.zeros((), device=device) for name in saved.facts["terms"]})
        saved.copy_into(state())

    def add_point(step: int, since: int) -> None:
        sums = torch.stack(list(totals.values())).tolist()
        point = {name: total / (step - since) for name, total in zip(totals, sums, strict=True)}
        if not math.isfinite(point["loss"]):
            raise DivergedError(f"the loss is not finite by step {step}")
        validation = problem.validation
        point["validation_ua"] = validation.ua(probabilities(model, domains.validation, validation.clips))
        for name, value in point.items():
            curves.setdefault(name, []).append((step, value))
        for total in totals.values():
            total.zero_()

    intervals = np.array_split(range(steps), min(steps, CURVE_POINTS))
    start_of = {int(interval[-1]) + 1: int(interval[0]) for interval in intervals}
    batches: Iterator[Tensor] | None = None
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        for step in monitor.steps(total, [curves], snapshot, restore):
            if step == steps:
                Checkpoint(model.state_dict(), None).copy_into(held_out)
                initial.copy_into(trainer.state())
            batches = batches or crops_from(step)
            # So that the noise, and an objective that draws random numbers, repeat and resume exactly.
            torch.default_generator.manual_seed(step_seeds[step])
            if on_gpu:
                torch.cuda.manual_seed(step_seeds[step])
            crops = next(batches)
            if noise:
                add_noise(crops)
            trainer.step((crops, labels[step], progress[step % steps]), rates[step % steps], weight_decay)
            if step + 1 in start_of:
                add_point(step + 1, start_of[step + 1])
    return model.state_dict(), held_out or model.state_dict(), curves


def _cloned(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in tensors.items()}


@torch.no_grad()
def forward_full_clips(model: Classifier, inputs: Crops, clips: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Return the embeddings and logits of uncropped clips, in evaluation mode."""
    training = model.training
    model.eval()
    embeddings = torch.empty(len(clips), model.classify.in_features, device=inputs.device)
    logits = torch.empty(len(clips), model.classify.out_features, device=inputs.device)
    for indices, batch, lengths in inputs.full_clips(inputs.rows(clips)):
        embeddings[indices], logits[indices] = model(batch, lengths)
    model.train(training)
    return embeddings, logits


def probabilities(model: Classifier, inputs: Crops, clips: Sequence[str]) -> np.ndarray:
    """Return the class probabilities of uncropped clips: [clips, classes]."""
    return forward_full_clips(model, inputs, clips)[1].softmax(dim=1).cpu().numpy()


class _Trainer:
    """One run's training step. On a GPU its forward and backward passes are a CUDA graph; Adam is not."""

    def __init__(self, model: Classifier, objective: Objective, example: Batch, replicas: Replicas) -> None:
        # The closures below must not refer to `self`: the cycle would keep a finished run's GPU memory.
        totals: dict[str, Tensor] = {}  # Each term's sum since the last point of the curves.
        self.totals = totals
        self._trained = nn.ModuleDict({"model": model, "objective": objective})
        self._parameters = parameters = list(self._trained.parameters())
        self._adam = Adam(parameters)
        self._batch = crops, labels, progress = [tensor.clone() for tensor in example]
        replicas.sync_batch_norms(model.encoder)
        built_in = type(objective).__module__.startswith("trainables.")

        def apply_objective(embeddings: Tensor, logits: Tensor, labels: Tensor, progress: Tensor) -> None:
            size = len(labels)
            terms = objective(Encoded(embeddings.split(size), logits.split(size), labels, progress))
            terms["loss"].backward()
            for name, term in terms.items():
                if name not in totals:
                    totals[name] = torch.zeros((), device=crops.device)
                totals[name] += term.detach()

        def apply_plug_in(outputs: list[Tensor], gradients: list[Tensor]) -> None:
            """Pass copies, as the objective may keep them, and the next step overwrites the originals."""
            objective.zero_grad()
            copies = [output.clone().requires_grad_() for output in outputs]
            embeddings, logits = (copy.clone() for copy in copies)  # A leaf may not be changed in place.
            apply_objective(embeddings, logits, labels.clone(), progress.clone())
            for gradient, copy in zip(gradients, copies, strict=True):
                gradient.zero_() if copy.grad is None else gradient.copy_(copy.grad)

        def compute_gradients() -> None:
            for parameter in parameters:
                parameter.grad = None
            embeddings, logits = outputs = model.head(replicas.gather(model.encode(crops)))
            if built_in:
                apply_objective(embeddings, logits, labels, progress)
            else:
                # A replay would freeze the Python values that a user's objective reads. So it runs between
                # the model's forward graph and its backward graph.
                detached = [output.detach() for output in outputs]
                gradients = [torch.empty_like(output) for output in detached]
                outside_graph(lambda: apply_plug_in(detached, gradients))
                torch.autograd.backward(outputs, gradients)
            replicas.average_gradients(parameters)

        # Replicas exchange tensors in the middle of both passes, which is not captured.
        self._compute_gradients = GraphedStep(compute_gradients, crops.device, eager=replicas.count > 1)

    def step(self, batch: Batch, lr: float, weight_decay: float) -> None:
        for buffer, tensor in zip(self._batch, batch, strict=True):
            buffer.copy_(tensor)
        self._compute_gradients()
        self._adam.step([parameter.grad for parameter in self._parameters], lr, weight_decay)

    def state(self) -> dict[str, Tensor]:
        """Return the tensors that a checkpoint holds, not copies of them."""
        trained = prefixed("trained.", self._trained.state_dict())
        return trained | prefixed("total.", self.totals) | self._adam.state()
