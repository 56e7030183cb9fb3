"""Filling the feature cache on Ray actors, each of which keeps its model loaded.

The driver decodes the audio, so no worker needs the corpora.
"""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any

import numpy as np
import ray

from grid.execution.failures import RETRIES, WORKER_DIED, Failure, FailureLog
from grid.execution.on_ray.nodes import POLL_SECONDS, Nodes
from grid.execution.on_ray.pool import Pool
from grid.execution.state import StudyState
from grid.execution.worker import Worker
from trainables.errors import InputError
from trainables.features.extract import Decoder, Shard, sized_for

SHARDS_IN_FLIGHT = 2  # For each actor, so that the next shard has arrived when one is done.


def extract_on_actors(
    state: StudyState, shards: Sequence[Shard], nodes: Nodes, pool: Pool
) -> Iterator[Shard]:
    """Yield each shard once it is cached. Ray restarts an actor that dies; one that fails is replaced."""

    class Extractor:  # Local, so that its process need not import the driver's modules.
        def extract(self, worker: Worker, shard: Shard, waves: Sequence[np.ndarray]) -> Failure | None:
            return worker.attempt_extraction(shard, waves)

    resources = {"num_cpus": pool.threads, "num_gpus": pool.gpu_share}
    actor_class = ray.remote(**resources, max_restarts=-1, max_task_retries=RETRIES)(Extractor)
    worker, decoder, log = state.worker(pool.device, pool.gpu_share), Decoder(shards), FailureLog()
    waiting = deque(sized_for(pool.device, shards))
    decoding: dict[Shard, Future] = {}
    calls: dict[ray.ObjectRef, tuple[Any, Shard]] = {}
    load: Counter[Any] = Counter()  # Each actor's shards in flight.

    def retire(actor: Any) -> None:
        ray.kill(actor)
        del load[actor]
        waiting.extend(calls.pop(call)[1] for call in list(calls) if calls[call][0] is actor)

    try:
        with ThreadPoolExecutor() as threads:
            while waiting or calls:
                unfinished = len(waiting) + len(calls)
                while waiting and len(load) < min(max(1, nodes.workers(pool, unfinished)), unfinished):
                    load[actor_class.remote()] = 0
                for shard in islice(waiting, SHARDS_IN_FLIGHT * len(load)):
                    decoding[shard] = decoding.get(shard) or threads.submit(decoder.decode, shard)
                while waiting and load[actor := min(load, key=load.__getitem__)] < SHARDS_IN_FLIGHT:
                    shard = waiting.popleft()
                    calls[actor.extract.remote(worker, shard, decoding.pop(shard).result())] = actor, shard
                    load[actor] += 1
                for idle in [actor for actor in load if not load[actor]]:
                    retire(idle)  # An actor whose node was lost may be waiting for these resources.
                for call in ray.wait(list(calls), timeout=POLL_SECONDS)[0]:
                    actor, shard = calls[call]
                    if failure := _failure(call):
                        log.add(shard, failure)
                        if verdict := log.verdict(shard, pool.places(nodes.resources())):
                            raise state.extraction_error(verdict)
                        retire(actor)
                    else:
                        del calls[call]
                        load[actor] -= 1
                        yield shard
    finally:
        for actor in load:
            ray.kill(actor)


def _failure(call: ray.ObjectRef) -> Failure | None:
    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        return Failure.of(error)
    except ray.exceptions.RayError:
        return WORKER_DIED
