"""The executor that sizes Ray's workers for each stage. Each stage gives its workers back."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path

from grid.execution.on_ray.extraction import extract_on_actors
from grid.execution.on_ray.nodes import Nodes
from grid.execution.on_ray.pool import Pool, require_room, size_pool, workers_per_gpu
from grid.execution.on_ray.search import run_searches
from grid.execution.on_ray.training import FinalRuns
from grid.execution.requirements import Requirements, requirements
from grid.execution.stages import LocalExecutor, Tick, run_stages
from grid.execution.state import StudyState
from grid.planning.missing_features import needed_clips, recordings
from grid.storage.remote import Remote
from trainables.features.extract import Shard
from trainables.runs import Run
from trainables.upstreams.base import FBANK

QUICK_AUDIO_SECONDS = 1800  # The driver extracts this much fbank before a worker would start.


def compute_on_ray(
    state: StudyState, shards: Sequence[Shard], joined: bool, scratch: Path, refresh: Tick
) -> None:
    """Run the stages on the connected Ray, which is a private one unless it was `joined`."""
    with (
        _requirements(state, shards) if joined else nullcontext() as required,
        closing(Nodes(required)) as nodes,
    ):
        run_stages(state, shards, RayExecutor(state, nodes, scratch), refresh)


class RayExecutor:
    def __init__(self, state: StudyState, nodes: Nodes, scratch: Path) -> None:
        self._state, self._study, self._nodes, self._scratch = state, state.plan.study, nodes, scratch
        replicas = max(system.method.group_size for system in state.unfinished_systems())
        require_room(pool := self._pool(replicas=replicas), nodes.resources(), replicas, nodes.can_grow)
        nodes.wait_for(pool)  # On a cluster that starts empty, `device: auto` goes by the first node.

    def extract(self, shards: Sequence[Shard]) -> Iterator[Shard]:
        for pool, uses_gpu in (
            (Pool(self._study.threads, 0, self._study.workers), False),
            (self._pool(), True),
        ):
            some = [shard for shard in shards if shard.stores[0].upstream.uses_gpu == uses_gpu]
            only_fbank = all(shard.stores[0].upstream.family == FBANK for shard in some)
            if only_fbank and sum(shard.seconds for shard in some) < QUICK_AUDIO_SECONDS:
                yield from LocalExecutor(self._state, "cpu").extract(some)
            else:
                yield from extract_on_actors(self._state, some, self._nodes, pool)

    def search(self, tick: Tick) -> None:
        runs = [run for search in self._state.searches for run in search.templates.values() if run]
        run_searches(self._state, self._nodes, self._pool(runs), self._scratch, tick)

    def train(self, runs: Sequence[Run], tick: Tick) -> None:
        for replicas in sorted({run.method.group_size for run in runs}):
            some = [run for run in runs if run.method.group_size == replicas]
            FinalRuns(self._state, some, self._nodes, self._pool(some, replicas), tick).train(self._scratch)

    def _pool(self, runs: Sequence[Run] = (), replicas: int = 1) -> Pool:
        sharing = 1
        if runs and self._pool().device == "cuda":
            seconds = {digest: each.seconds for digest, each in recordings(self._state.plan).items()}
            sharing = workers_per_gpu(runs, seconds)
        return size_pool(self._study, self._nodes.resources(), sharing, replicas, self._nodes.can_grow)


def _requirements(state: StudyState, shards: Sequence[Shard]) -> AbstractContextManager[Requirements]:
    """Say what each node of a cluster must be able to read and write."""
    if state.stored:
        return requirements([state.stored.root], [])
    extracted = {features for shard in shards for features in shard.stores}
    written = {state.folder.path, *(features.root for features in extracted)}
    read = {features.folder for features in needed_clips(state.unfinished_systems()).keys() - extracted}
    read |= {source for features in extracted if (source := Path(features.upstream.source)).is_absolute()}
    return requirements([Remote(str(path)) for path in sorted(written)], sorted(read))
