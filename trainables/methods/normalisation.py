"""Preparing an encoder's inputs: each domain standardised, speakers centred, and the main components kept."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trainables.methods.auto import Auto, Target, unit_gain
from trainables.methods.base import Weights
from trainables.methods.closed_form import scaled_rows
from trainables.methods.on_means import scaling
from trainables.problem import Problem
from trainables.training.inputs import TimeMeans
from trainables.training.memory import pieces
from trainables.training.ridge import BalancedRidge
from trainables.training.self_training import SMALLEST, speaker_means

PREFIX = "input."
BASIS_CLIPS = 4000  # The most clips of a domain from which the components are estimated.
SOURCE_AS_CLIPS = 30  # The source's weight in the components, in target clips. It steadies a small target.
# Each component is divided by this power of its variance, where 0.5 would whiten it. Unwhitened, noise drowns
# all but the first few. Whitened, the faintest count as much as the strongest, and pseudo-labels drift.
WHITENING = 0.25


@dataclass(frozen=True)
class Normalisation:
    """One domain's affine map from features to an encoder's inputs."""

    offsets: Tensor  # [speakers + 1, layers, width]. The last is for an unknown speaker.
    gain: Tensor  # [layers, width]
    basis: Tensor | None = None  # [layers × width, components]

    def __call__(self, values: Tensor, speakers: Tensor) -> Tensor:
        """Map `values` [clips, ..., layers, width]. With a basis, the result has one layer."""
        offsets = self.offsets[speakers].view(len(values), *[1] * (values.ndim - 3), *self.gain.shape)
        scaled = (values - offsets).mul_(self.gain)
        return scaled if self.basis is None else (scaled.flatten(-2) @ self.basis).unsqueeze(-2)

    def weights(self) -> Weights:
        return {PREFIX + name: tensor for name, tensor in vars(self).items() if tensor is not None}


def normalisation_in(weights: Weights, device: torch.device) -> Normalisation | None:
    """Return the normalisation that is stored beside a model's weights, if there is one."""
    parts = {
        name.removeprefix(PREFIX): t.to(device) for name, t in weights.items() if name.startswith(PREFIX)
    }
    return Normalisation(**parts) if parts else None


def normalisations(
    means: TimeMeans, problem: Problem, shares: tuple[float, ...], by: str, components: int
) -> tuple[Normalisation, Normalisation]:
    """Return the source's normalisation and the target's. `by` is the method's `normalize`.

    The source's classes are weighed by the target's `shares`. A mostly neutral target is centred on
    neutral speech, and then the source must be too.
    """
    train = problem.train
    shares = shares or tuple(np.bincount(train.labels) / len(train.labels))
    weights = train.class_weights * np.take(shares, train.labels)
    weights = torch.from_numpy(weights / weights.sum()).float().to(means.device)
    source, source_rows = _of_source(means, problem, weights, by == "speakers")
    if by == "source":
        target, target_rows = source, source_rows[:0]
    else:
        target, target_rows = _of_target(means, problem, shares, by == "speakers")
    if not components:
        return source, target

    sample = source_rows[:BASIS_CLIPS] * (weights[:BASIS_CLIPS] / weights[:BASIS_CLIPS].sum()).sqrt()[:, None]
    both = torch.cat([SOURCE_AS_CLIPS**0.5 * sample, target_rows[:BASIS_CLIPS]])
    both /= (SOURCE_AS_CLIPS + len(both) - len(sample)) ** 0.5
    axes, variances = principal_axes(both, components)
    deviations = variances.sqrt() * (variances + 1) ** -WHITENING
    deviations /= deviations.square().mean().sqrt().clamp(min=SMALLEST)
    # The target's main components may miss what tells the source's classes apart, so that is added.
    discriminants = BalancedRidge(source_rows, train, problem.classes).solve(Auto.penalty)[0]
    axes = torch.cat([axes, discriminants], dim=1)
    deviations = torch.cat([deviations, deviations.new_ones(problem.classes)])

    def basis(rows: Tensor) -> Tensor:
        """Scale the axes so that both domains have the same deviation along each."""
        return axes * deviations / torch.linalg.vector_norm(rows @ axes, dim=0).clamp(min=SMALLEST**0.5)

    return replace(source, basis=basis(sample)), replace(target, basis=basis(both))


def principal_axes(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the first right singular vectors [features, count], and the squares of their singular values."""
    with torch.random.fork_rng(devices=[]):  # On the CPU, so that every device starts from the same sketch.
        torch.default_generator.manual_seed(0)
        _, values, axes = torch.svd_lowrank(rows.cpu(), q=min(2 * count + 10, *rows.shape), niter=3)
    return axes[:, :count].to(rows), values[:count].square().to(rows)


def _of_source(
    means: TimeMeans, problem: Problem, weights: Tensor, by_speaker: bool
) -> tuple[Normalisation, Tensor]:
    """Return the source's normalisation, and its training clips after it. `weights` are theirs."""
    scale, trained = scaling(means, problem.train.clips), len(weights)
    rows = scaled_rows(scale, means, problem.source.clips)
    voices = rows.new_zeros(1, rows.shape[1])
    if by_speaker and problem.source_speakers:
        # A speaker's voice is how they differ from others who show the same emotions.
        speakers = torch.tensor(problem.source_speakers, device=rows.device)
        members = functional.one_hot(torch.tensor(problem.source.labels), problem.classes).to(rows)
        centres = members[:trained].T @ rows[:trained] / members[:trained].sum(dim=0).clamp(min=1)[:, None]
        voices = torch.cat(
            [speaker_means(rows, speakers) - speaker_means(members, speakers) @ centres, voices]
        )
        for piece in pieces(*rows.shape):
            rows[piece] -= voices[speakers[piece]]
    rows = rows[:trained]
    centre = weights @ rows
    rows -= centre
    variance = torch.stack([weights[each] @ rows[each].square() for each in pieces(*rows.shape)]).sum(dim=0)
    gain = unit_gain(means, variance.sqrt())
    return _composed(scale, voices + centre, gain), rows.mul_(gain)


def _of_target(
    means: TimeMeans, problem: Problem, shares: tuple[float, ...], by_speaker: bool
) -> tuple[Normalisation, Tensor]:
    """Return the target's normalisation, which is that of `auto`, and its clips after it."""
    auto = Auto(use_speakers=by_speaker)
    classifier = auto.on_source(means, problem.train, problem.classes)
    target = Target(auto, classifier, means, problem.target, problem.target_speakers, np.array(shares))
    return _composed(target.scale, target.offsets + target.centre, target.gain), target.rows


def _composed(scale: Weights, offsets: Tensor, gain: Tensor) -> Normalisation:
    """Join two steps: standardising by `scale`, and then subtracting `offsets` and multiplying by `gain`."""
    centre, first_gain = scale["centre"][:, 0], scale["gain"][:, 0]
    return Normalisation(
        centre + offsets.view(-1, *centre.shape) / first_gain, first_gain * gain.view_as(first_gain)
    )
