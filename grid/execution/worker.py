"""A worker's jobs: extracting a shard of features, and training a stack of runs."""

import math
import os
import socket
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from grid.execution.failures import Failure
from grid.execution.requirements import OTHER_CODE, code_digest
from grid.storage.features import SharedCache
from grid.storage.folder import StudyFolder
from grid.storage.remote import Remote, at_once
from trainables import devices
from trainables.errors import InputError
from trainables.features.cache import FeatureStore, cache_root
from trainables.features.extract import Shard, extract
from trainables.files import fingerprint
from trainables.runs import Run, execute
from trainables.training.monitor import Monitor, Report
from trainables.training.replicas import is_rank_zero

type Event = dict[str, Any]  # JSON: `progress` and `curves`, or `failure`, or `finished`.

_model_here = cache(SharedCache.get_model)
_features_here = lru_cache(maxsize=1)(SharedCache.get)


def stacks(runs: Sequence[Run], device: str, workers: int) -> list[list[Run]]:
    """Group the runs that can train as one model, in even stacks that give each worker some."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.method, run.features, run.problem.classes, run.problem.clips, run.problem.pool].append(run)
    jobs = []
    for (method, *_), group in groups.items():
        size = min(method.stack_sizes[device], math.ceil(len(runs) / workers))
        parts = math.ceil(len(group) / size)
        jobs += [group[n * len(group) // parts : (n + 1) * len(group) // parts] for n in range(parts)]
    return jobs


@dataclass(frozen=True)
class Worker:
    """A worker that shares the driver's disk."""

    folder: StudyFolder
    device: str = "cpu"
    threads: int = 1
    checkpoint_seconds: float = float("inf")
    gpu_share: float = 1
    code: str = code_digest()

    def attempt(self, runs: Sequence[Run], report: Report = lambda *_: None) -> Failure | None:
        """Train the runs as one stack and store their results. Return the failure, if there is one."""
        try:
            self._require_same_code()
            self._train(runs, report)
        except Exception as error:
            return Failure.of(error, _place())
        return None

    def attempt_with_events(self, runs: Sequence[Run], tell: Callable[[Event], object]) -> Failure | None:
        """Like `attempt`, but tell the driver how the job goes and how it ends."""
        failure = self.attempt(runs, lambda progress, curves: tell({"progress": progress, "curves": curves}))
        tell({"failure": asdict(failure)} if failure else {"finished": True})
        return failure

    def attempt_extraction(self, shard: Shard, waves: Sequence[np.ndarray]) -> Failure | None:
        """Cache the shard's features. Return the failure, if there is one, but raise bad input."""
        try:
            self._require_same_code()
            self._extract(shard, waves)
        except InputError:
            raise
        except Exception as error:
            return Failure.of(error, _place())
        return None

    def device_works(self) -> bool:
        """Tell whether the device still computes. After some CUDA errors, every later call fails too."""
        try:
            return bool(torch.ones(1, device=self.device).item())
        except RuntimeError:
            return False

    def _prepare(self) -> torch.device:
        return devices.prepare(self.device, self.threads, self.gpu_share)

    def _require_same_code(self) -> None:
        # A node that has just joined may get work before the driver has checked it.
        if self.code != code_digest():
            raise RuntimeError(f"a node cannot work: {OTHER_CODE}")

    def _extract(self, shard: Shard, waves: Sequence[np.ndarray]) -> list[Path]:
        return extract(shard, self._prepare(), waves)

    def _train(self, runs: Sequence[Run], report: Report) -> None:
        if not _all_stored(runs, self.folder):
            self._execute(runs, self.folder, report)
        if is_rank_zero():
            self._checkpoint(runs, self.folder).unlink(missing_ok=True)

    def _checkpoint(self, runs: Sequence[Run], folder: StudyFolder) -> Path:
        return folder.checkpoints / f"{fingerprint([run.id for run in runs], self.device)}.safetensors"

    def _execute(
        self, runs: Sequence[Run], folder: StudyFolder, report: Report, copy: Remote | None = None
    ) -> None:
        path = self._checkpoint(runs, folder)
        monitor = Monitor(path=path)
        if is_rank_zero():
            on_saved = partial(copy.put, path) if copy else lambda: None
            monitor = Monitor(report, path, self.checkpoint_seconds, on_saved)
        execute(runs, folder.results, self._prepare(), monitor)


@dataclass(frozen=True, kw_only=True)
class StagedWorker(Worker):
    """A worker with a disk of its own, which copies its inputs from the storage and its outputs to it."""

    cache: SharedCache
    place: Remote  # Of the study.

    def _extract(self, shard: Shard, waves: Sequence[np.ndarray]) -> list[Path]:
        upstream = shard.stores[0].upstream
        upstream = _model_here(self.cache, upstream) if upstream.source else upstream
        stores = tuple(FeatureStore(cache_root(), upstream, features.kind) for features in shard.stores)
        files = super()._extract(replace(shard, stores=stores), waves)
        for features, file in zip(stores, files, strict=True):
            self.cache.put(features, file)
        return files

    def _train(self, runs: Sequence[Run], report: Report) -> None:
        features = replace(runs[0].features, root=cache_root())
        with tempfile.TemporaryDirectory(prefix="sergrid-") as scratch:
            folder = StudyFolder(Path(scratch))
            checkpoint = self._checkpoint(runs, folder)
            results = [folder.results.path(run.id) for run in runs]
            stored = {path: self.place / path.relative_to(scratch) for path in (checkpoint, *results)}
            at_once(lambda path: stored[path].get(path), stored)
            if not _all_stored(runs, folder):
                _features_here(self.cache, features, frozenset().union(*(run.problem.clips for run in runs)))
                staged = [replace(run, features=features) for run in runs]
                self._execute(staged, folder, report, stored[checkpoint])
                if is_rank_zero():
                    at_once(lambda path: stored[path].put(path), results)
            if is_rank_zero():
                stored[checkpoint].remove()


def _all_stored(runs: Sequence[Run], folder: StudyFolder) -> bool:
    """Tell whether a job is finished. After a restart, workers are offered the finished jobs again."""
    return all(folder.results.load(run.id) for run in runs)


def _place() -> str:
    """Name this node and GPU."""
    return f"{socket.gethostname()} {os.getenv('RAY_RAYLET_PID')} {os.getenv('CUDA_VISIBLE_DEVICES')}"
