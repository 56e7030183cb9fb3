"""All of a study's searches in one Ray Tune experiment, on reused actors."""

from collections.abc import Callable
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from grid import terminal
from grid.ledger import Ledger
from grid.runtime.pool import Pool
from grid.runtime.worker import WORKER_LOST, attempt
from trainables.runs import Run


class LedgerSearcher(Searcher):
    """Hands Tune the trials that Optuna has proposed and that have no result yet."""

    def __init__(self, ledger: Ledger, on_progress: Callable[[float], None]) -> None:
        super().__init__()
        self._ledger, self._on_progress = ledger, on_progress
        self._ready: list[Run] = []
        self._running: dict[str, Run] = {}
        self._shares: dict[str, float] = {}

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if not self._ready:
            taken = {run.id for run in self._running.values()}
            self._ready = [run for run in self._ledger.waiting_trials() if run.id not in taken]
        if not self._ready:
            return None if self._running else Searcher.FINISHED
        self._running[trial_id] = run = self._ready.pop(0)
        return {"run": run}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._shares[trial_id] = result.get("share", 1.0)
        self._on_progress(sum(self._shares.values()))

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self._shares.pop(trial_id, None)
        self._ledger.close([self._running.pop(trial_id)], (result or {}).get("failure") or WORKER_LOST)
        self._on_progress(sum(self._shares.values()))

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher so as to restore it, but a study resumes from its own folder."""
        return {}

    def save(self, checkpoint_path: str) -> None:
        """Likewise."""


class KeepWarm(FIFOScheduler):
    """Tune stops all idle actors but one, as at the end of each generation, and has no setting for that."""

    def __init__(self, workers: int) -> None:
        super().__init__()
        self._to_reserve = workers

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        tune_controller._actor_cache.increase_max(trial.placement_group_factory, by=self._to_reserve)
        self._to_reserve = 0


def run_searches(ledger: Ledger, pool: Pool, sync: Callable[[], None]) -> None:
    store, total = ledger.store, ledger.search_runs_left()

    def trial(config: dict[str, Any]) -> dict[str, str]:
        failure = attempt(
            [config["run"]], store, pool.device, pool.threads, lambda share: tune.report({"share": share})
        )
        return {"failure": failure}

    with terminal.progress(f"Search, {total} runs", total) as update:

        def on_progress(running: float) -> None:
            update(total - ledger.search_runs_left() + running)
            sync()

        tune.Tuner(
            tune.with_resources(trial, {"cpu": pool.threads, "gpu": pool.gpu_share}),
            tune_config=tune.TuneConfig(
                search_alg=LedgerSearcher(ledger, on_progress),
                scheduler=KeepWarm(pool.workers),
                num_samples=-1,
                max_concurrent_trials=pool.workers,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(name="search", storage_path=str(pool.scratch), verbose=0),
        ).fit()
