"""Filling the feature cache on Ray actors, each of which keeps its model loaded."""

import ray
from ray.util import ActorPool

from grid import terminal
from grid.runtime.pool import Pool
from grid.runtime.worker import WORKER_LOST
from trainables import devices
from trainables.errors import ExtractionError, InputError
from trainables.features.extract import Shard, extract


class Extractor:
    def __init__(self, device: str, threads: int) -> None:
        self.device = devices.prepare(device, threads)

    def fill(self, shard: Shard) -> float:
        extract(shard, self.device)
        return _cost(shard)


def _cost(shard: Shard) -> float:
    """Roughly proportional to time, so that the time left holds across upstreams of different sizes."""
    upstream = shard.forms[0].upstream
    return shard.seconds * upstream.layers * upstream.width**2


def extract_all(shards: list[Shard], pool: Pool) -> None:
    actor = ray.remote(num_cpus=pool.threads, num_gpus=pool.gpu_share)(Extractor)
    actors = [actor.remote(pool.device, pool.threads) for _ in range(min(pool.workers, len(shards)))]
    clips = len({recording.digest for shard in shards for recording in shard.recordings})
    done = 0.0
    try:
        with terminal.progress(f"Features of {clips} clips", sum(map(_cost, shards))) as update:
            for cost in ActorPool(actors).map_unordered(lambda each, shard: each.fill.remote(shard), shards):
                done += cost
                update(done)
    except ray.exceptions.RayError as error:
        if not isinstance(error, ray.exceptions.RayTaskError):
            raise ExtractionError(f"extraction stopped: {WORKER_LOST}") from error
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise ExtractionError(f"extraction stopped: {error.cause!r}") from error
    finally:
        for each in actors:
            ray.kill(each)
