"""What a study has finished and what it still has to run, read from its folder."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from grid.folder import StudyFolder
from grid.plan import Cell, Plan
from grid.search import Candidate, Search, Trial
from trainables.problem import Curves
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
    crashed: bool = False  # The result is not stored, so the next start tries the run again.
    halted: bool = False  # A final run that lacks its settings, as its search could not end.
    calibrator: Result | None = None  # Of a final run, if its cell has one and that has succeeded.


@dataclass(frozen=True)
class Underway:
    """A final run, or a trial of an open generation, that a worker has begun."""

    cell: Cell
    run: Run  # Of a trial, the full one.
    candidate: Candidate | None  # None for a final run.
    started: float
    error: str  # Why a trial crashed.


class Ledger:
    def __init__(self, plan: Plan, folder: StudyFolder) -> None:
        self.plan = plan
        self.store = folder.results
        self._results: dict[str, Result] = {}
        self._crashes: dict[str, Result] = {}  # Not stored, so the next start tries them again.
        self._live: dict[str, Result] = {}
        self._news: set[str] = set()  # The ids of runs that have advanced.
        self._cells_of: defaultdict[str, dict[Cell, None]] = defaultdict(dict)
        self._final_runs: dict[Cell, list[Run]] = {}
        self._searches = {
            cell: Search(cell, folder.journals, partial(self._stored_for, cell))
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
                self._news.add(run.id)

    def watch(self, run: Run, curves: Curves) -> None:
        """A worker has got this far with the run."""
        begun = self._live.get(run.id) or Result(started=time.time())
        self._live[run.id] = replace(begun, curves=curves)
        self._news.add(run.id)

    def curves(self, run: Run) -> Curves:
        """As far as they have got."""
        known = self._results.get(run.id) or self._live.get(run.id)
        return known.curves if known else {}

    def search(self, cell: Cell) -> Search | None:
        return self._searches.get(cell)

    def advanced_cells(self) -> list[Cell]:
        """Those in which a run has advanced or ended since the last call."""
        news, self._news = self._news, set()
        return list({cell: None for run in news for cell in self._cells_of[run]})

    def waiting_trials(self) -> list[Run]:
        return self._waiting(run for search in self._searches.values() for run in search.advance())

    def waiting_finals(self) -> list[Run]:
        return self._waiting(run for cell in self.plan.cells for run in self._needed(cell))

    def search_runs_left(self) -> int:
        return sum(
            search.size - sum(run in self._results or run in self._crashes for run in search.opened)
            for search in self._searches.values()
        )

    def unfinished_cells(self) -> list[Cell]:
        return [
            cell
            for cell in self.plan.cells
            if (cell in self._searches and self._searches[cell].advance())
            or self._waiting(self._needed(cell))
        ]

    def outcomes(self) -> Iterator[Outcome]:
        for cell in self.plan.cells:
            yield from self.outcomes_in(cell)

    def outcomes_in(self, cell: Cell) -> Iterator[Outcome]:
        search = self._searches.get(cell)
        winner = search.winner() if search else None
        for trial in search.trials if search else ():
            if result := self.result(trial.run):
                yield Outcome(cell, trial.run, result, final=False, trial=trial, winner=trial is winner)
        calibrator = self.result(cell.calibrator) if cell.calibrator else None
        for run in self._finals(cell):
            if result := self.result(run):
                yield Outcome(
                    cell,
                    run,
                    result,
                    final=True,
                    trial=winner,
                    crashed=run.id not in self._results,
                    calibrator=None if calibrator and calibrator.error else calibrator,
                )
        if search and (cause := self.halt(search)):
            failure = Result(started=time.time(), error=f"its search {cause}")
            for seed in self.plan.study.seeds:
                yield Outcome(
                    cell, cell.run(seed), failure, final=True, trial=None, crashed=True, halted=True
                )

    def underway_in(self, cell: Cell) -> Iterator[Underway]:
        for run in self._finals(cell):
            if run.id in self._live and self.result(run) is None:
                yield Underway(cell, run, None, self._live[run.id].started, "")
        for candidate in self._searches[cell].candidates if cell in self._searches else ():
            runs = [run.id for run in (candidate.short, candidate.full) if run]
            crashes = [
                self._crashes[run] for run in runs if run in self._crashes and run not in self._results
            ]
            if begun := [self._live[run] for run in runs if run in self._live] + crashes:
                yield Underway(cell, candidate.full, candidate, begun[0].started, begun[-1].error)

    def halt(self, search: Search) -> str | None:
        """Why a search cannot end. A crash halts it: going on would tie its path to an accident."""
        for run in search.advance():
            if crash := self._crashes.get(run.id):
                return f"halted after {len(search.trials)} trials: {crash.error}"
        return None

    def calibration_failures(self) -> set[str]:
        results = (self.result(cell.calibrator) for cell in self.plan.cells if cell.calibrator)
        return {result.error for result in results if result and result.error}

    def _needed(self, cell: Cell) -> list[Run]:
        return [*self._finals(cell), *filter(None, [cell.calibrator])]

    def _stored(self, run: Run) -> Result | None:
        if run.id not in self._results and (result := self.store.load(run.id)):
            self._results[run.id] = result
            self._news.add(run.id)
        return self._results.get(run.id)

    def _stored_for(self, cell: Cell, run: Run) -> Result | None:
        self._cells_of[run.id][cell] = None
        return self._stored(run)

    def _waiting(self, runs: Iterable[Run]) -> list[Run]:
        return list({run.id: run for run in runs if self.result(run) is None}.values())

    def _finals(self, cell: Cell) -> list[Run]:
        """With the winner's values or, if every trial diverged or collapsed, with the method's own."""
        search = self._searches.get(cell)
        if search and search.advance():
            return []
        if cell not in self._final_runs:
            winner = search.winner() if search else None
            method = replace(cell.method, **winner.values) if winner else cell.method
            self._final_runs[cell] = [
                replace(cell.run(seed), method=method) for seed in self.plan.study.seeds
            ]
            for run in self._final_runs[cell]:
                self._cells_of[run.id][cell] = None
        return self._final_runs[cell]
