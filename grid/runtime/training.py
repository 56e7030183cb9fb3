"""Final runs on Ray Train. Each worker is a group of its own, and takes jobs until none is left."""

import math
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import ray
from ray import train
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from grid import terminal
from grid.ledger import Ledger
from grid.runtime.board import Board
from grid.runtime.pool import Pool
from grid.runtime.worker import WORKER_LOST, attempt
from trainables.runs import Run

POLL_SECONDS = 0.25
WORKER_RESTARTS = 3


class LoneTrainer(DataParallelTrainer):
    """For one worker. TorchTrainer would add a process group, which listens on every interface."""

    def _create_default_callbacks(self) -> list[object]:
        # Each starts a process per worker, for seconds: no Ray dataset is read, and the
        # placement group ends with the controller that owns it.
        unused = DatasetsCallback | PlacementGroupCleanerCallback
        return [each for each in super()._create_default_callbacks() if not isinstance(each, unused)]


def stacks(runs: list[Run], pool: Pool) -> list[list[Run]]:
    """Runs that can train as one model, in even stacks that are small enough to give each worker some."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.method, run.features, run.problem.classes, run.problem.clips].append(run)
    jobs = []
    for (method, *_), group in groups.items():
        size = min(method.stack_sizes[pool.device], math.ceil(len(runs) / pool.workers))
        count = math.ceil(len(group) / size)
        jobs += [group[n * len(group) // count : (n + 1) * len(group) // count] for n in range(count)]
    return jobs


def run_finals(ledger: Ledger, pool: Pool, sync: Callable[[], None]) -> None:
    runs, store = ledger.waiting_finals(), ledger.store
    jobs = stacks(runs, pool)
    stored_jobs = [ray.put(job) for job in jobs]
    board = ray.remote(num_cpus=0)(Board).remote(len(jobs))

    def work() -> None:
        while (job := ray.get(board.take.remote())) is not None:
            report = partial(board.advance.remote, job)
            failure = attempt(ray.get(stored_jobs[job]), store, pool.device, pool.threads, report)
            ray.get(board.end.remote(job, failure))

    def trainer(number: int) -> LoneTrainer:
        resources = {"CPU": pool.threads} | ({"GPU": pool.gpu_share} if pool.gpu_share else {})
        return LoneTrainer(
            work,
            scaling_config=train.ScalingConfig(use_gpu=bool(pool.gpu_share), resources_per_worker=resources),
            run_config=train.RunConfig(
                name=f"{pool.scratch.name}-{number}",
                storage_path=str(pool.scratch),
                failure_config=train.FailureConfig(max_failures=WORKER_RESTARTS),
            ),
        )

    threads = ThreadPoolExecutor(pool.workers)
    fits = [threads.submit(trainer(number).fit) for number in range(min(pool.workers, len(jobs)))]
    threads.shutdown(wait=False)
    done, running = 0, True
    with terminal.progress(f"Training, {len(runs)} runs", len(runs)) as update:
        while running:
            running = bool(wait(fits, POLL_SECONDS).not_done)
            shares, ended = ray.get(board.news.remote())
            for job, failure in ended:
                ledger.close(jobs[job], failure)
                done += len(jobs[job])
            update(done + sum(share * len(jobs[job]) for job, share in shares.items()))
            sync()
    errors = [str(error) for fit in fits if (error := fit.exception())]
    ledger.close(runs, errors[0] if errors else WORKER_LOST)
    ray.kill(board)
