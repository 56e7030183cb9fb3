"""Time a training step on a GPU, with CUDA graphs and without, on random features of whisper-base's size."""

import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from trainables import devices
from trainables.features.cache import FeatureStore
from trainables.methods import Probe, Sot
from trainables.methods.base import Method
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


def milliseconds(method: Method, models: int, root: Path, device: torch.device, repeats: int) -> float:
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
    return 1000 * statistics.median(seconds) / models / STEPS


def main() -> None:
    if not devices.usable_gpus():
        sys.exit("PyTorch can use no GPU here")
    device, warm_up = devices.prepare("cuda", threads=1), graphs.WARM_UP_STEPS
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
            graphs.WARM_UP_STEPS = warm_up
            graphed = milliseconds(method, models, Path(scratch), device, REPEATS)
            graphs.WARM_UP_STEPS = sys.maxsize
            eager = milliseconds(method, models, Path(scratch), device, repeats=1)
            print(f"| {name} | {graphed:.3g} | {eager:.3g} |", flush=True)


if __name__ == "__main__":
    main()
