"""The search of one system on one fold. It advances in whole generations, so timing cannot change it."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from analysis.statistics.scores import accuracies
from grid.planning.plan import SystemOnFold
from grid.search.criteria import BEST_OBJECTIVE, FAILED_OBJECTIVE, agreement, judge
from search_spaces.space import Values
from trainables.files import atomic, fingerprint
from trainables.results import Result
from trainables.runs import Run

FORMAT = 1
SCREENED_STEPS = 1 / 4
PROMOTED_SHARE = 1 / 3


@dataclass(frozen=True)
class Candidate:
    """A trial before its generation has ended."""

    number: int
    values: Values
    full: Run
    short: Run | None  # If the search prunes.


@dataclass(frozen=True)
class Trial(Candidate):
    run: Run  # The short one, if it is pruned.
    objective: float  # Of that run.
    screened: float | None  # The short run's objective.
    pruned: bool


class Search:
    """A search, with a journal of the values proposed so far, from which any Optuna release resumes it."""

    def __init__(self, system: SystemOnFold, journals: Path, stored: Callable[[Run], Result | None]) -> None:
        assert system.search
        self._system, self._stored = system, stored
        self._spec, self._space = system.search
        self._base = replace(system.run(self._spec.seed), method=system.method.as_trial(), keep_model=False)
        self._prunes = self._spec.prune and system.method.shortened(SCREENED_STEPS) != system.method
        # The number of trials is left out: asking for more continues the same search.
        steering = [
            self._spec.select,
            system.reference.id if system.reference else None,
            system.fold.test["label"].tolist() if self._spec.select == "oracle" else None,
        ]
        self.key = fingerprint(
            self._base.id, self._space.ranges, self._spec.generation, self._prunes, steering
        )
        self._journal = journals / f"{self.key}.json"
        self._proposals: list[Values] = []
        # Proposals follow from the stored results, so a missing or torn journal is proposed again.
        with suppress(FileNotFoundError, ValueError):
            self._proposals = json.loads(self._journal.read_bytes())["proposals"]
        self.trials: list[Trial] = []  # Of the generations that have ended.
        self.candidates: list[Candidate] = []  # Of the one that is open.
        self._awaited: list[Run] = []
        self.opened: set[str] = set()  # The ids of the runs that it has asked for.

    @property
    def size(self) -> int:
        """The number of runs that the whole search takes."""
        whole, rest = divmod(self._spec.trials, self._spec.generation)
        promoted = whole * _promoted(self._spec.generation) + _promoted(rest)
        return self._spec.trials + self._prunes * promoted + bool(self._system.reference)

    @property
    def templates(self) -> dict[str, Run | None]:
        """The runs from which a worker builds any of this search's, given its `config`."""
        return {"trial": self._base, "reference": self._system.reference}

    def config(self, run: Run) -> dict[str, Any]:
        """Describe a run that this search waits for: its place in the study, its values and its budget."""
        place = self._system.coordinates | {"search": self.key}
        for each in self.candidates:
            if run.id in (each.full.id, each.short and each.short.id):
                budget = 1 if run.id == each.full.id else SCREENED_STEPS
                return place | {
                    "stage": "trial",
                    "trial": each.number,
                    "values": each.values,
                    "budget": budget,
                }
        return place | {"stage": "reference", "values": {}, "budget": 1}

    def advance(self) -> list[Run]:
        """End each generation that has finished, and open the next. Returns the runs that have no result."""
        while not (waiting := self._waiting(self._awaited)) and len(self.trials) < self._spec.trials:
            self._awaited = self._next_stage()
        return waiting

    def _next_stage(self) -> list[Run]:
        """Return the runs that the open generation waits for: the short ones, then the best in full."""
        self.candidates = [self._candidate(n, values) for n, values in self._generation().items()]
        candidates = {each.number: each for each in self.candidates}
        runs = {n: each.short or each.full for n, each in candidates.items()}
        # The reference comes first, so that each trial can be scored as soon as it ends.
        reference = self._waiting([*filter(None, [self._system.reference])])
        if waiting := reference or self._waiting(list(runs.values())):
            return waiting
        screened = {n: self.objective(run) for n, run in runs.items() if self._prunes}
        best = sorted(screened, key=lambda n: -screened[n])[: _promoted(len(runs))]
        runs |= {n: candidates[n].full for n in best}
        if waiting := self._waiting(list(runs.values())):
            return waiting
        self.trials += [
            Trial(
                **vars(candidates[n]),
                run=run,
                objective=self.objective(run),
                screened=screened.get(n),
                pruned=run is candidates[n].short,
            )
            for n, run in runs.items()
        ]
        self.candidates = []
        return []

    def winner(self) -> Trial | None:
        """Return the first of the best unpruned trials. None before the end, or if none is sound."""
        sound = [] if self.advance() else [t for t in self.trials if not t.pruned and t.objective >= 0]
        return max(sound, key=lambda trial: trial.objective, default=None)

    def _candidate(self, number: int, values: Values) -> Candidate:
        full = replace(self._base, method=replace(self._base.method, **values))
        short = replace(full, method=full.method.shortened(SCREENED_STEPS)) if self._prunes else None
        return Candidate(number, values, full, short)

    def _waiting(self, runs: list[Run]) -> list[Run]:
        self.opened |= {run.id for run in runs}
        return [run for run in runs if self._stored(run) is None]

    def _generation(self) -> dict[int, Values]:
        first = len(self.trials)
        if len(self._proposals) == first:
            # A short run scores otherwise than a whole one, so the pruned are only said to be worse.
            least = min((trial.objective for trial in self.trials if not trial.pruned), default=0)
            history = [(t.values, min(t.objective, least) if t.pruned else t.objective) for t in self.trials]
            self._proposals += self._space.propose(history, self._spec.generation, self._spec.seed)
            with suppress(OSError), atomic(self._journal) as scratch:  # A full disk only costs the journal.
                scratch.write_text(json.dumps({"format": FORMAT, "proposals": self._proposals}))
        numbers = range(first, min(first + self._spec.generation, self._spec.trials))
        return {number: self._proposals[number] for number in numbers}

    def objective(self, run: Run) -> float:
        """Score a finished trial. The score is below zero if the run diverged or collapsed."""
        system, result = self._system, self._stored(run)
        reference = self._stored(system.reference) if system.reference else None
        if result is None or result.error or (reference and reference.error):
            return FAILED_OBJECTIVE
        merit = judge(run.problem, result)
        if reference:
            score = agreement(run.problem, result, reference)
        elif self._spec.select == "oracle":
            score = accuracies(system.task.class_counts(system.fold, result.probabilities["target"]))["ua"]
        else:
            score = merit.validation_ua + merit.target_information * (self._spec.select == "information")
        return score - BEST_OBJECTIVE * merit.collapsed


def _promoted(trials: int) -> int:
    return math.ceil(PROMOTED_SHARE * trials)
