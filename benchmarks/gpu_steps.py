"""Time a training step on a GPU, with CUDA graphs and without, on random features of whisper-base's size."""

import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from trainables import devices
from trainables.features.cache import FeatureStore
from trainables.methods import Probe, Sot
from trainables.methods.sot import SotObjective
from trainables.problem import Labelled, Problem
from trainables.training import graphs
from trainables.training.monitor import Monitor
from trainables.upstreams.base import Upstream

UPSTREAM = Upstream(family="fbank", revision="random", layers=7, width=512, frames_per_second=50)
CLIPS, FRAMES, CLASSES, STEPS, REPEATS = 120, 200, 4, 1000, 3


class PlugInObjective(SotObjective):
    """SOT's objective, defined outside `trainables` as a user's is, so that it is not captured."""


@dataclass(frozen=True, kw_only=True)
class PlugInSot(Sot):
    def objective(self, classes: int) -> SotObjective:
        return PlugInObjective(self)


def milliseconds(method: Probe | Sot, models: int, root: Path, device: torch.device, repeats: int) -> float:
    """Return the median time of whole fits per model and step. It includes set-up, capture and validation."""
    clips = tuple(f"{n:03}" for n in range(CLIPS))
    features = FeatureStore(root, UPSTREAM, method.feature_kind)
    if not features.cached():
        shape = FRAMES, UPSTREAM.layers, UPSTREAM.width
        features.add({clip: features.kind.reduce(torch.randn(shape)) for clip in clips})

    def labelled(some: Sequence[str]) -> Labelled:
        return Labelled(tuple(some), tuple(n % CLASSES for n in range(len(some))))

    problem = Problem(CLASSES, labelled(clips[:60]), labelled(clips[60:80]), clips[80:])
    inputs: Any = method.inputs(features, clips, device)
    seconds = []
    if isinstance(method, Sot):  # Or only the first fit would pay for normalising the inputs.
        method.prepared(inputs, problem)
    for _ in range(repeats):
        torch.cuda.synchronize()
        started = time.perf_counter()
        method.fit(inputs, [(problem, seed) for seed in range(models)], Monitor())
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds) / models / method.steps


def without_graphs() -> AbstractContextManager[object]:
    return patch.object(graphs, "WARM_UP_STEPS", sys.maxsize)


def require_gpu() -> torch.device:
    if not devices.usable_gpus():
        sys.exit(f"PyTorch {torch.__version__} finds no GPU that it can use on this machine")
    return torch.device("cuda")


def main() -> None:
    device = devices.prepare(require_gpu().type, threads=1)
    paper = Sot(**Sot.recipes["paper"] | {"steps": STEPS})
    rows = {
        "`probe`": (Probe(steps=STEPS), 1),
        "`probe`, 128 stacked": (Probe(steps=STEPS), 128),
        "`sot`": (Sot(steps=STEPS, refit=False), 1),
        "The same as a plug-in": (PlugInSot(steps=STEPS, refit=False), 1),
        "`sot`, `recipe: paper`, `mlp`": (replace(paper, encoder="mlp"), 1),
        "`sot`, `recipe: paper`, `ecapa`": (paper, 1),
    }
    print(f"{devices.hardware(device)}, PyTorch {torch.__version__}\n")
    print("| Milliseconds per model and step | With CUDA graphs | Without |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, (method, models) in rows.items():
            graphed = milliseconds(method, models, Path(scratch), device, REPEATS)
            with without_graphs():
                eager = milliseconds(method, models, Path(scratch), device, repeats=1)
            print(f"| {name} | {graphed:.3g} | {eager:.3g} |", flush=True)


if __name__ == "__main__":
    main()
