"""The paper's SOT as a competent user would write it: eager PyTorch, POT, and frames held on the device."""

import random
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import ot
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.features.cache import FeatureStore
from trainables.methods import Sot
from trainables.problem import Problem


def load_frames(features: FeatureStore, problem: Problem, device: torch.device) -> dict[str, Tensor]:
    clips = sorted(problem.clips)
    return {clip: t[:, 0].to(device).float() for clip, t in zip(clips, features.load(clips), strict=True)}


def _encoder(sot: Sot, width: int) -> nn.Module:
    if sot.encoder == "mlp":
        hidden = [nn.BatchNorm1d(width, affine=False), nn.Linear(width, sot.channels), nn.ReLU()]
        return nn.Sequential(*hidden, nn.BatchNorm1d(sot.channels), nn.Linear(sot.channels, sot.embedding))
    from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN

    channels = [sot.channels] * 4 + [3 * sot.channels]
    return nn.Sequential(ECAPA_TDNN(width, lin_neurons=sot.embedding, channels=channels), nn.Flatten())


class EagerSot(nn.Module):
    def __init__(
        self, sot: Sot, frames: Mapping[str, Tensor], rate: float, problem: Problem, seed: int
    ) -> None:
        super().__init__()
        if sot.crop_seconds is None or any(getattr(sot, name) != off for name, off in Sot.unhashed.items()):
            raise ValueError("the baseline implements only `recipe: paper`")
        torch.manual_seed(seed)
        self.sot, self.frames, self.problem, self.random = sot, frames, problem, random.Random(seed)
        self.crop_frames = max(1, round(sot.crop_seconds * rate))
        example, size = next(iter(frames.values())), sot.embedding
        self.embed = nn.Sequential(_encoder(sot, example.shape[1]), nn.BatchNorm1d(size))
        self.classify = nn.Linear(size, problem.classes)
        self.predictor = nn.Sequential(nn.Linear(size, size), nn.ReLU(), nn.Linear(size, size))
        self.to(example.device)

    def crop(self, clip: str) -> Tensor:
        frames, length = self.frames[clip], self.crop_frames
        if self.sot.encoder == "mlp":
            length = max(1, min(length, len(frames) // 2))
        elif len(frames) <= length:
            frames = frames.repeat(length // len(frames) + 2, 1)
        start = self.random.randint(0, len(frames) - length)
        crop = frames[start : start + length]
        return crop.mean(dim=0) if self.sot.encoder == "mlp" else crop

    def losses(self, crops: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The whole loss and its cross-entropy. Crops are the source's, then two views of the target's."""
        sot = self.sot
        source, first, second = self.embed(crops).chunk(3)
        logits = self.classify(source)
        outputs = torch.cdist(logits.softmax(dim=1), self.classify(first).softmax(dim=1))
        cost = sot.alpha * torch.cdist(source, first) + sot.beta * outputs
        uniform = ot.unif(len(cost))
        plan = torch.from_numpy(ot.emd(uniform, uniform, cost.detach().double().cpu().numpy())).to(cost)
        transport = (plan * cost * torch.sigmoid(-sot.scale * (cost.detach() - sot.b))).sum()
        predicted, others = self.predictor(torch.cat([first, second])), torch.cat([second, first]).detach()
        simsiam = -functional.cosine_similarity(predicted, others).mean()
        cross_entropy = functional.cross_entropy(logits, labels)
        return cross_entropy + sot.eta * transport + sot.mu * simsiam, cross_entropy

    def steps(self) -> Iterator[Tensor]:
        """Trains, and yields each step's cross-entropy."""
        sot, train, device = self.sot, self.problem.train, self.classify.weight.device
        optimiser = torch.optim.Adam(self.parameters(), sot.lr, weight_decay=sot.weight_decay)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, sot.steps)
        for _ in range(sot.steps):
            source = self.random.sample(range(len(train.clips)), sot.batch_size)
            clips = [train.clips[n] for n in source] + 2 * self.random.sample(
                self.problem.target, sot.batch_size
            )
            labels = torch.tensor([train.labels[n] for n in source], device=device)
            loss, cross_entropy = self.losses(torch.stack([self.crop(clip) for clip in clips]), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            yield cross_entropy.detach()

    @torch.no_grad()
    def predict(self, clips: Sequence[str]) -> np.ndarray:
        self.eval()
        if self.sot.encoder == "mlp":
            embeddings = self.embed(torch.stack([self.frames[clip].mean(dim=0) for clip in clips]))
        else:
            embeddings = torch.cat([self.embed(self.frames[clip][None]) for clip in clips])
        return self.classify(embeddings).softmax(dim=1).cpu().numpy()
