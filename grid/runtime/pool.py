"""How many workers a study gets, and what each holds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from grid.study import Study
from trainables.errors import InputError

WORKER_BYTES = 2 << 30


@dataclass(frozen=True)
class Pool:
    workers: int
    threads: int
    gpu_share: float
    scratch: Path  # For the files that Tune and Train insist on writing.

    @property
    def device(self) -> str:
        return "cuda" if self.gpu_share else "cpu"


def size_pool(study: Study, resources: Mapping[str, float], scratch: Path) -> Pool:
    """Never more than the cluster has: Ray would wait for the rest for ever."""
    cpus = int(resources.get("CPU", 0))
    gpus = 0 if study.device == "cpu" else int(resources.get("GPU", 0))
    if study.device == "cuda" and not gpus:
        raise InputError("`device: cuda` asks for a GPU, and this Ray has none; use `device: auto`")
    if cpus < study.threads:
        raise InputError(f"`threads: {study.threads}` asks for more than the {cpus} CPUs that Ray has")
    wanted = study.workers or gpus or max(1, int(resources.get("memory", 0) // WORKER_BYTES))
    workers = min(wanted, cpus // study.threads)
    # Ray counts in ten-thousandths; rounding down keeps the shares of one GPU within it.
    share = math.floor(10_000 / math.ceil(workers / gpus)) / 10_000 if gpus else 0
    return Pool(workers, study.threads, share, scratch)
