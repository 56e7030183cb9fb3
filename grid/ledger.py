"""What a study has finished and what it still has to run, read from its folder."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from grid.folder import StudyFolder
from grid.plan import Cell, Plan
from grid.search import Search, Trial
from trainables.results import Result
from trainables.runs import Run


@dataclass(frozen=True)
class Outcome:
    """A run that has ended, in its place in the study."""

    cell: Cell
    run: Run
    result: Result
    final: bool
    trial: Trial | None  # The trial itself or, for a final run, the winner that it repeats.
    winner: bool = False


class Ledger:
    def __init__(self, plan: Plan, folder: StudyFolder) -> None:
        self.plan = plan
        self.store = folder.results
        self._results: dict[str, Result] = {}
        self._crashes: dict[str, Result] = {}  # Not stored, so the next start tries them again.
        self._searches = {
            cell: Search(_run(cell, 0), *cell.search, folder.journals, self._stored)
            for cell in plan.cells
            if cell.search
        }

    def result(self, run: Run) -> Result | None:
        return self._stored(run) or self._crashes.get(run.id)

    def close(self, runs: Iterable[Run], cause: str) -> None:
        """Their worker is done with these runs: any without a result has failed."""
        for run in runs:
            if self.result(run) is None:
                self._crashes[run.id] = Result(started=time.time(), error=cause)

    def waiting_trials(self) -> list[Run]:
        return self._waiting(trial.run for search in self._searches.values() for trial in search.advance())

    def waiting_finals(self) -> list[Run]:
        return self._waiting(run for cell in self.plan.cells for run in self._finals(cell))

    def trials_left(self) -> int:
        opened = (trial.run for search in self._searches.values() for trial in search.trials)
        return self.plan.trials - sum(run.id in self._results or run.id in self._crashes for run in opened)

    def unfinished_cells(self) -> list[Cell]:
        return [
            cell
            for cell in self.plan.cells
            if (cell in self._searches and self._searches[cell].advance())
            or self._waiting(self._finals(cell))
        ]

    def outcomes(self) -> Iterator[Outcome]:
        for cell in self.plan.cells:
            search = self._searches.get(cell)
            winner = search.winner() if search else None
            for trial in search.trials if search else ():
                if result := self.result(trial.run):
                    yield Outcome(cell, trial.run, result, final=False, trial=trial, winner=trial is winner)
            for run in self._finals(cell):
                if result := self.result(run):
                    yield Outcome(cell, run, result, final=True, trial=winner)
            if search and not winner and (cause := self._dead_end(search)):
                for seed in self.plan.study.seeds:
                    failure = Result(started=time.time(), error=cause)
                    yield Outcome(cell, _run(cell, seed), failure, final=True, trial=None)

    def _stored(self, run: Run) -> Result | None:
        if run.id not in self._results and (result := self.store.load(run.id)):
            self._results[run.id] = result
        return self._results.get(run.id)

    def _waiting(self, runs: Iterable[Run]) -> list[Run]:
        return list({run.id: run for run in runs if self.result(run) is None}.values())

    def _finals(self, cell: Cell) -> list[Run]:
        seeds = self.plan.study.seeds
        if cell not in self._searches:
            return [_run(cell, seed) for seed in seeds]
        winner = self._searches[cell].winner()
        return [replace(winner.run, seed=seed, keep_model=True) for seed in seeds] if winner else []

    def _dead_end(self, search: Search) -> str | None:
        """Why a search will find no winner. A crash halts it: going on would tie its path to an accident."""
        waiting = search.advance()
        if not waiting:
            return "its search has no winner: every trial diverged"
        for trial in waiting:
            if crash := self._crashes.get(trial.run.id):
                return f"its search halted at trial {trial.number}: {crash.error}"
        return None


def _run(cell: Cell, seed: int) -> Run:
    return Run(cell.method, cell.features, cell.fold.problem, seed)
