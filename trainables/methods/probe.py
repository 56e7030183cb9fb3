"""The probe of Atmaja & Sasou 2022 on cached time-means.

Every tensor has a leading dimension of models, so folds and seeds train as one stack. Each model
has its own random streams, scaling, gradient clipping and checkpoint.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trainables.methods.base import Fitted, Weights, setting
from trainables.methods.on_means import OnMeans, scaling
from trainables.problem import Curves, Labelled, Problem
from trainables.training.adam import Adam
from trainables.training.batches import source_batches
from trainables.training.graphs import GraphedStep
from trainables.training.inputs import TimeMeans
from trainables.training.monitor import Checkpoint, Monitor, prefixed

LEARNED = ("layer_logits", "hidden_weight", "hidden_bias", "output_weight", "output_bias")
DROPOUT_BLOCK = 50  # Steps whose masks are drawn at once.


@dataclass(frozen=True, kw_only=True)
class Probe(OnMeans):
    """A small classifier on the weighted sum of all layers' time-means (Atmaja & Sasou 2022)."""

    name = "probe"
    stack_sizes: ClassVar = {"cpu": 5, "cuda": 128}

    hidden: int = setting(256, ge=1, le=8192)
    activation: Literal["relu", "none"] = "relu"
    dropout: float = setting(0.1, ge=0, lt=1)
    standardize: bool = True
    steps: int = setting(10_000, ge=1, le=1_000_000)
    batch_size: int = setting(32, ge=1, le=1024)
    lr: float = setting(1e-4, gt=0)
    clip_norm: float = setting(1.0, gt=0)
    validate_every: int = setting(500, ge=1)

    def __post_init__(self) -> None:
        if self.adabn and not self.standardize:
            raise ValueError("`adabn` replaces the statistics of `standardize`, so it needs that on")

    def fit(self, inputs: TimeMeans, runs: Sequence[tuple[Problem, int]], monitor: Monitor) -> list[Fitted]:
        device = inputs.device
        starts, rows, labels = zip(
            *(self._start(inputs, problem, seed) for problem, seed in runs), strict=True
        )
        stack = {name: torch.stack([start[name] for start in starts]) for name in starts[0]}
        all_rows, all_labels = torch.stack(rows, dim=1), torch.stack(labels, dim=1)
        dropouts = [torch.Generator(device).manual_seed(seed) for _, seed in runs]

        learned = [stack[name].requires_grad_() for name in LEARNED]
        adam = Adam(learned, stacked=True)
        means, step_labels = inputs.take(all_rows[0]), all_labels[0].clone()
        keep = torch.ones(len(runs), self.batch_size, self.hidden, device=device)
        total_loss = torch.zeros(len(runs), device=device)

        def update() -> None:
            logits = self._logits(stack, means, keep)
            losses = functional.cross_entropy(logits.flatten(0, 1), step_labels.flatten(), reduction="none")
            losses = losses.view_as(step_labels).mean(dim=1)
            gradients = torch.autograd.grad(losses.sum(), learned)
            _clip_each_model([gradient.flatten(1) for gradient in gradients], self.clip_norm)
            adam.step(gradients, self.lr)
            total_loss.add_(losses.detach())

        bests = [_Best() for _ in runs]
        held_out = [inputs.rows(problem.validation.clips) for problem, _ in runs]
        state = prefixed("stack.", stack) | adam.state() | {"total_loss": total_loss}

        def validate(step: int, since: int) -> None:
            weights = [
                {name: tensor[model].detach() for name, tensor in stack.items()} for model in range(len(runs))
            ]
            # Queue every model's kernels before the first copy to the host waits for the GPU.
            queued = [
                self._probabilities(each, inputs, rows) for each, rows in zip(weights, held_out, strict=True)
            ]
            probabilities = torch.cat(queued).cpu().split([len(rows) for rows in held_out])
            for model, loss in enumerate((total_loss / (step - since)).tolist()):
                bests[model].offer(
                    weights[model], step, loss, runs[model][0].validation, probabilities[model].numpy()
                )
            total_loss.zero_()

        def snapshot() -> Checkpoint:
            tensors = dict(state)
            for model, (best, generator) in enumerate(zip(bests, dropouts, strict=True)):
                tensors |= prefixed(f"best.{model}.", best.weights)
                tensors[f"dropout.{model}"] = generator.get_state()
            return Checkpoint(tensors, [(best.curves, best.score) for best in bests])

        def restore(saved: Checkpoint) -> None:
            saved.copy_into(state)
            for model, (best, generator) in enumerate(zip(bests, dropouts, strict=True)):
                best.weights = {name: t.to(device) for name, t in saved.under(f"best.{model}.").items()}
                curves, best.score = saved.facts[model]
                best.curves.update(curves)
                generator.set_state(saved.tensors[f"dropout.{model}"].clone())

        graphed_update = GraphedStep(update, device)
        # The generators' state is that of a block's start, so a checkpoint can only be saved there.
        for step in monitor.steps(self.steps, [b.curves for b in bests], snapshot, restore, DROPOUT_BLOCK):
            if step % DROPOUT_BLOCK == 0:
                masks = torch.stack([self._dropout_masks(generator) for generator in dropouts], dim=1)
            keep.copy_(masks[step % DROPOUT_BLOCK])
            inputs.take(all_rows[step], out=means)
            step_labels.copy_(all_labels[step])
            graphed_update()
            if (step + 1) % self.validate_every == 0 or step + 1 == self.steps:
                validate(step + 1, since=step - step % self.validate_every)
        return [Fitted(best.weights, best.curves) for best in bests]

    def predict(
        self, weights: Weights, inputs: TimeMeans, clips: Sequence[str], speakers: Sequence[int] = ()
    ) -> np.ndarray:
        return self._probabilities(weights, inputs, inputs.rows(clips)).cpu().numpy()

    @torch.no_grad()
    def _probabilities(self, weights: Weights, inputs: TimeMeans, rows: Tensor) -> Tensor:
        weights = {name: tensor.to(inputs.device) for name, tensor in weights.items()}
        logits = [self.logits(weights, inputs.take(some[None])[0]) for some in rows.split(1024)]
        return torch.cat(logits).softmax(dim=1)

    def logits(self, weights: Weights, means: Tensor) -> Tensor:
        """Return one model's logits for time-means [layers, clips, width], which it overwrites."""
        return self._logits({name: tensor[None] for name, tensor in weights.items()}, means[None])[0]

    def _logits(self, stack: Weights, means: Tensor, keep: Tensor | None = None) -> Tensor:
        scaled = means.sub_(stack["centre"]).mul_(stack["gain"])
        pooled = torch.bmm(stack["layer_logits"].softmax(dim=2), scaled.flatten(2)).view_as(scaled[:, 0])
        hidden = torch.bmm(pooled, stack["hidden_weight"]) + stack["hidden_bias"]
        if self.activation == "relu":
            hidden = hidden.relu()
        if keep is not None:
            hidden = hidden * keep
        return torch.bmm(hidden, stack["output_weight"]) + stack["output_bias"]

    def _start(self, inputs: TimeMeans, problem: Problem, seed: int) -> tuple[Weights, Tensor, Tensor]:
        """Return one model's initial weights, and the rows and labels of all its batches."""
        random = np.random.default_rng(seed)
        rows = inputs.rows(problem.train.clips)
        centre, gain = scaling(inputs, problem.train.clips).values()

        def uniform(fan_in: int, *shape: int) -> Tensor:
            return torch.from_numpy(random.uniform(-1, 1, shape) / np.sqrt(fan_in)).to(centre)

        weights = {
            "centre": centre if self.standardize else torch.zeros_like(centre),
            "gain": gain if self.standardize else torch.ones_like(gain),
            "layer_logits": centre.new_zeros(1, inputs.layers),
            "hidden_weight": uniform(inputs.width, inputs.width, self.hidden),
            "hidden_bias": uniform(inputs.width, 1, self.hidden),
            "output_weight": uniform(self.hidden, self.hidden, problem.classes),
            "output_bias": uniform(self.hidden, 1, problem.classes),
        }
        batches = source_batches(random, problem.train, self.steps, self.batch_size).to(inputs.device)
        return weights, rows[batches], torch.tensor(problem.train.labels, device=inputs.device)[batches]

    def _dropout_masks(self, generator: torch.Generator) -> Tensor:
        shape = (DROPOUT_BLOCK, self.batch_size, self.hidden)
        draws = torch.rand(shape, generator=generator, device=generator.device)
        return draws.ge_(self.dropout).div_(1 - self.dropout)


def _clip_each_model(gradients: list[Tensor], limit: float) -> None:
    norms = torch.stack([gradient.norm(dim=1) for gradient in gradients], dim=1).norm(dim=1, keepdim=True)
    factors = (limit / (norms + 1e-6)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(factors)


class _Best:
    """One model's curves, and its best weights by validation UA. The lower validation loss breaks ties."""

    def __init__(self) -> None:
        self.weights: Weights = {}
        self.curves: Curves = {"loss": [], "validation_ua": []}
        self.score = [-np.inf, -np.inf]

    def offer(
        self, weights: Weights, step: int, loss: float, validation: Labelled, probabilities: np.ndarray
    ) -> None:
        accuracy = validation.ua(probabilities)
        likelihoods = probabilities[np.arange(len(probabilities)), validation.labels]
        score = [accuracy, float(np.log(likelihoods.clip(min=1e-12)).mean())]
        self.curves["loss"].append((step, loss))
        self.curves["validation_ua"].append((step, accuracy))
        if not self.weights or (np.isfinite(score).all() and score > self.score):
            self.weights, self.score = {name: tensor.clone() for name, tensor in weights.items()}, score
