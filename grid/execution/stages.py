"""A study's three stages: extraction, searches and final runs. An executor decides where they run."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from grid import terminal
from grid.execution.state import StudyState
from grid.execution.worker import Event, stacks
from trainables import devices
from trainables.errors import InputError
from trainables.features.extract import Decoder, Shard, sized_for
from trainables.runs import Run

TICK_SECONDS = 0.2
type Tick = Callable[[], None]  # To call often, so that the progress bar and MLflow keep up.


class Executor(Protocol):
    def extract(self, shards: Sequence[Shard]) -> Iterator[Shard]:
        """Cache the shards' features, and yield each shard when it is done. Shards may be joined."""

    def search(self, tick: Tick) -> None:
        """Train the trials that the study waits for, until every search has ended or halted."""

    def train(self, runs: Sequence[Run], tick: Tick) -> None:
        """Train these final runs, until each is stored or has failed."""


def run_stages(state: StudyState, shards: Sequence[Shard], executor: Executor, refresh: Tick) -> None:
    """Compute all that the study lacks, with a progress bar for each stage."""

    @contextmanager
    def progress(title: str, runs_left: Callable[[], int]) -> Iterator[Tick]:
        total, due = runs_left(), 0.0

        def tick() -> None:
            nonlocal due
            if time.monotonic() > due:
                update(total - runs_left() + sum(state.progress.values()))
                refresh()
                due = time.monotonic() + TICK_SECONDS

        with terminal.progress(f"{title}, {total} runs", total) as update:
            yield tick

    if shards:
        done, clips = 0.0, {recording.digest for shard in shards for recording in shard.recordings}
        with terminal.progress(f"Features of {len(clips)} clips", sum(map(_cost, shards))) as update:
            for shard in executor.extract(shards):
                update(done := done + _cost(shard))
    state.note_costs()
    if state.waiting_trials():
        with progress("Search", state.search_runs_left) as tick:
            executor.search(tick)
    if finals := state.waiting_finals():
        ids = {run.id for run in finals}
        with progress("Training", lambda: state.count_unfinished(ids)) as tick:
            executor.train(finals, tick)


def _cost(shard: Shard) -> float:
    """Estimate a shard's time, in units that hold across upstreams of different sizes."""
    return shard.seconds * shard.stores[0].upstream.layers * shard.stores[0].upstream.width ** 2


class LocalExecutor:
    """Does every job in this process. A job that fails is not retried, as there is no other worker."""

    def __init__(self, state: StudyState, device: str) -> None:
        self._state, self._worker = state, state.worker(device)

    def extract(self, shards: Sequence[Shard]) -> Iterator[Shard]:
        decoder = Decoder(shards)
        for shard in sized_for(self._worker.device, shards):
            with devices.as_a_worker(self._worker.device, self._worker.threads):
                failure = self._worker.attempt_extraction(shard, decoder.decode(shard))
            if failure:
                raise self._state.extraction_error(failure)
            yield shard

    def search(self, tick: Tick) -> None:
        while trials := self._state.waiting_trials():
            self.train(trials[:1], tick)

    def train(self, runs: Sequence[Run], tick: Tick) -> None:
        def note(event: Event) -> None:
            self._state.note(stack, event)
            tick()

        with devices.as_a_worker(self._worker.device, self._worker.threads):
            for stack in stacks(runs, self._worker.device, workers=1):
                if failure := self._worker.attempt_with_events(stack, note):
                    self._state.end_job(stack, failure)


def compute_locally(state: StudyState, shards: Sequence[Shard], refresh: Tick) -> None:
    if any(system.method.group_size > 1 for system in state.unfinished_systems()):
        raise InputError("`replicas` trains a run on several workers, so it cannot run with --local")
    device = "cuda" if state.plan.study.device != "cpu" and devices.usable_gpus() else "cpu"
    run_stages(state, shards, LocalExecutor(state, device), refresh)
