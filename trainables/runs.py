"""Executing a run. Its result depends only on its method, features, problem and seed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch

from trainables.errors import DivergedError
from trainables.features.cache import FeatureStore
from trainables.files import fingerprint
from trainables.methods.base import Fitted, Method, Weights
from trainables.problem import Problem
from trainables.results import Result, ResultStore
from trainables.training.inputs import Inputs
from trainables.training.monitor import Monitor
from trainables.training.replicas import is_rank_zero

MAP_CLIPS = 300  # Of each domain, in the report's map. Clips are sorted by hash, so the first are a sample.


@dataclass(frozen=True)
class Run:
    """One method fitted to one problem with one seed."""

    method: Method
    features: FeatureStore
    problem: Problem
    seed: int
    keep_model: bool = True  # A search's trials store their probabilities only.
    draws_map: bool = True  # The report shows both domains' embeddings only where they differ.

    @cached_property
    def id(self) -> str:
        parts = (self.method.hashed, self.features.key, self.problem.key, self.seed, self.keep_model)
        return fingerprint(*parts, *self.method.reads(self.problem))


@lru_cache(maxsize=1)
def _on_device(
    kind: type[Inputs], features: FeatureStore, clips: tuple[str, ...], device: torch.device
) -> Inputs:
    """Load the features onto the device, and keep them: a worker's next run often reads the same clips."""
    _on_device.cache_clear()  # Free the last inputs before loading these.
    return kind(features, clips, device)


def execute(
    runs: Sequence[Run], store: ResultStore, device: torch.device, monitor: Monitor | None = None
) -> None:
    """Train runs that share their method, features, classes and pool as one stack, and store each result.

    Divergence is stored as a result. Any other failure is raised, since a retry may succeed.
    """
    method, started = runs[0].method, time.time()
    clips = tuple(sorted(set().union(*(run.problem.clips for run in runs))))
    inputs = _on_device(method.inputs, runs[0].features, clips, device).aligned(runs[0].problem.pool)

    def result(**outcome: Any) -> Result:
        return Result(
            started=started, seconds=(time.time() - started) / len(runs), device=device.type, **outcome
        )

    try:
        problems = [(replace(run.problem, unseen=()), run.seed) for run in runs]
        fits = method.fit(inputs, problems, monitor or Monitor())
    except DivergedError as error:
        for run in runs if is_rank_zero() else ():
            store.save(run.id, result(error=f"diverged: {error}"), {})
        return
    if not is_rank_zero():
        return
    for run, fitted in zip(runs, fits, strict=True):
        problem, weights = run.problem, fitted.weights
        if method.adabn:
            weights = method.with_statistics_of(weights, inputs, problem.target, problem.target_speakers)
        target = [method.predict(weights, inputs, problem.target, problem.target_speakers)]
        target += [method.predict(weights, inputs, problem.unseen)] if problem.unseen else []
        probabilities = {
            "validation": method.predict(fitted.for_source, inputs, problem.validation.clips),
            "target": np.concatenate(target),
        }
        if fitted.held_out is not None:
            probabilities["checked"] = fitted.held_out
        if not all(np.isfinite(values).all() for values in probabilities.values()):
            store.save(run.id, result(error="diverged: the predictions are not finite"), {})
        elif run.keep_model:
            views = fitted.views | _views(run, fitted, weights, inputs)
            model = {name: tensor.contiguous().cpu().numpy() for name, tensor in weights.items()}
            store.save(run.id, result(curves=fitted.curves, probabilities=probabilities, views=views), model)
        else:
            outcome = result(curves=fitted.curves, probabilities=probabilities, views=fitted.views)
            store.save(run.id, outcome, {})


def _views(run: Run, fitted: Fitted, weights: Weights, inputs: Inputs) -> dict[str, np.ndarray]:
    """Return the arrays that the report draws for a final run. They need no target label."""
    method, problem = run.method, replace(run.problem, unseen=())  # As it was fitted, and prepared.
    views = method.views(fitted.weights, inputs, problem)
    if not run.draws_map:
        return views
    source = method.embed_source(fitted, inputs, problem, MAP_CLIPS)
    target = method.embed(weights, inputs, problem.target[:MAP_CLIPS], problem.target_speakers[:MAP_CLIPS])
    return _shared_plane(source, target) | views


def _shared_plane(source: np.ndarray, target: np.ndarray) -> dict[str, np.ndarray]:
    """Project both domains' embeddings onto their first two joint principal components."""
    both = np.concatenate([source, target])
    both -= both.mean(axis=0)
    # Nested in one expression, NumPy's overloads would take mypy half a minute.
    scatter: np.ndarray = both.T @ both
    axes: np.ndarray = np.linalg.eigh(scatter)[1][:, :-3:-1]
    points = np.ascontiguousarray(both @ axes)
    return {"source_map": points[: len(source)], "target_map": points[len(source) :]}
