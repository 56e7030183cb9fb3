"""The SOT step of `recipe: paper`, with ECAPA-512 on cached frames."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.speed.eager_sot import EagerSot, load_frames
from benchmarks.speed.harness import CORES, Measurement, timed
from benchmarks.speed.workers import (
    TRANSFER,
    as_a_script,
    cached_plan,
    study,
    target_ua,
    worker_count,
    workers,
)
from grid.planning.plan import SystemOnFold
from trainables.methods import Sot
from trainables.problem import Curves, Labelled
from trainables.runs import Run
from trainables.training.graphs import WARM_UP_STEPS
from trainables.training.monitor import Monitor

STEPS, UNTIMED_STEPS = {"cpu": 8, "cuda": 1000}, {"cpu": 3, "cuda": WARM_UP_STEPS + 2}
GPU_SEEDS = 3


class Timed(NamedTuple):
    seconds: float  # Per step.
    source_loss: float  # The mean over all steps.
    target: np.ndarray | None  # Its probabilities, after a whole run.


class StepClock(Monitor):
    """Measures the wall seconds per step, leaving out the first few steps."""

    def __init__(self, steps: int, device: torch.device) -> None:
        super().__init__()
        self._steps, self._device, self._times = steps, device, list[float]()

    def advance(self, share: float, curves: Sequence[Curves] = ()) -> None:
        if round(share * self._steps) in (UNTIMED_STEPS[self._device.type], self._steps):
            if self._device.type == "cuda":
                torch.cuda.synchronize(self._device)
            self._times.append(time.perf_counter())

    @property
    def seconds(self) -> float:
        return (self._times[1] - self._times[0]) / (self._steps - UNTIMED_STEPS[self._device.type])


def _ours(run: Run, device: torch.device) -> Timed:
    sot, held = run.method, run.problem.validation
    assert isinstance(sot, Sot)
    # Validation is no part of a step, so one clip stands for it.
    problem = replace(run.problem, validation=Labelled(held.clips[:1], held.labels[:1]))
    inputs, clock = sot.inputs(run.features, sorted(problem.clips), device), StepClock(sot.steps, device)
    [fitted] = sot.fit(inputs, [(problem, run.seed)], clock)
    target = sot.predict(fitted.weights, inputs, problem.target) if device.type == "cuda" else None
    return Timed(clock.seconds, fmean(value for _, value in fitted.curves["cross_entropy"]), target)


def _theirs(run: Run, device: torch.device) -> Timed:
    assert isinstance(run.method, Sot)
    frames = load_frames(run.features, run.problem, device)
    with as_a_script():
        model = EagerSot(run.method, frames, run.features.upstream.frames_per_second, run.problem, run.seed)
        steps = model.steps()
        untimed = list(islice(steps, UNTIMED_STEPS[device.type]))
        seconds, rest = timed(lambda: list(steps), device)
        target = model.predict(run.problem.target) if device.type == "cuda" else None
    return Timed(seconds / len(rest), torch.stack(untimed + rest).mean().item(), target)


def _accuracy(system: SystemOnFold, *sides: list[Timed]) -> str:
    scores = [[target_ua(system, run.target) for run in side if run.target is not None] for side in sides]
    if all(scores):
        return "{:.1f}, {:.1f} UA".format(*map(fmean, scores))
    return "{:.2f}, {:.2f} source loss".format(*(fmean(run.source_loss for run in side) for side in sides))


def measure(device: torch.device) -> list[Measurement]:
    steps, on_cpu = STEPS[device.type], device.type == "cpu"
    [system] = cached_plan(
        study(TRANSFER, {"method": "sot", "recipe": "paper", "steps": steps}), device
    ).systems
    runs = [system.run(seed) for seed in range(CORES if on_cpu else GPU_SEEDS)]
    with workers(device) as each:
        ours = list(each(partial(_ours, device=device), runs))
    theirs = [_theirs(run, device) for run in (runs[:1] if on_cpu else runs)]
    clocked = steps - UNTIMED_STEPS[device.type]
    sample = f"whisper-base, RAVDESS → EmoDB, 48 crops of 3 s: the last {clocked} of {steps} steps"
    row = Measurement(
        work="SOT step, ECAPA-512",
        seconds=fmean(run.seconds for run in ours) / worker_count(device),
        against="SpeechBrain and POT, eager",
        baseline_seconds=fmean(run.seconds for run in theirs),
        target="20×, and 4 ms on an H100",
        accuracy=_accuracy(system, ours, theirs),
        sample=f"{sample}, with {len(runs)} seeds.",
    )
    if not on_cpu:
        return [row]
    with as_a_script():
        alone = [_ours(runs[0], device)]
    return [
        replace(
            row,
            work=f"{row.work}, a run on each core",
            target="2×",
            sample=f"{sample}, too few for a UA. The time is per step of any run; "
            "the baseline's one run has all cores.",
        ),
        replace(
            row,
            work=f"{row.work}, one run with `threads: {CORES}`",
            seconds=alone[0].seconds,
            target="",
            accuracy=_accuracy(system, alone, theirs),
            sample="",
        ),
    ]
