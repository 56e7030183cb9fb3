"""One cell's search. It advances in whole generations, so workers and their timing cannot change it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from grid.selection import FAILED_OBJECTIVE, judge
from grid.study import SearchSpec
from search_spaces.space import Space, Values
from trainables.results import Result
from trainables.runs import Run
from trainables.storage import atomic, fingerprint

FORMAT = 1


@dataclass(frozen=True)
class Trial:
    number: int
    values: Values
    run: Run


class Search:
    """Its journal holds the values proposed so far, so another Optuna release resumes the same search."""

    def __init__(
        self,
        base: Run,
        spec: SearchSpec,
        space: Space,
        journals: Path,
        stored: Callable[[Run], Result | None],
    ) -> None:
        self._base = replace(base, seed=spec.seed, keep_model=False)
        self._spec, self._space, self._stored = spec, space, stored
        # The number of trials is left out: asking for more continues the same search.
        self._journal = journals / f"{fingerprint(self._base.id, space.ranges, spec.generation)}.json"
        self._proposals: list[Values] = []
        if self._journal.exists():
            self._proposals = json.loads(self._journal.read_bytes())["proposals"]
        self._objectives: list[float] = []
        self.trials: list[Trial] = []

    def advance(self) -> list[Trial]:
        """Open each generation whose predecessor has finished. Returns the trials that have no result."""
        while True:
            latest = self.trials[len(self._objectives) :]
            results = [self._stored(trial.run) for trial in latest]
            if waiting := [trial for trial, result in zip(latest, results, strict=True) if result is None]:
                return waiting
            self._objectives += [
                FAILED_OBJECTIVE if result.error else judge(self._base.problem, result).objective
                for result in results
                if result
            ]
            if len(self.trials) == self._spec.trials:
                return []
            self._open_generation()

    def winner(self) -> Trial | None:
        """The best trial, and the first among equals. None until the search ends, or if all diverged."""
        if self.advance() or max(self._objectives) == FAILED_OBJECTIVE:
            return None
        return self.trials[self._objectives.index(max(self._objectives))]

    def _open_generation(self) -> None:
        first = len(self.trials)
        if len(self._proposals) == first:
            history = list(zip(self._proposals, self._objectives, strict=True))
            self._proposals += self._space.propose(history, self._spec.generation, self._spec.seed)
            with atomic(self._journal) as scratch:
                scratch.write_text(json.dumps({"format": FORMAT, "proposals": self._proposals}))
        for number in range(first, min(first + self._spec.generation, self._spec.trials)):
            values = self._proposals[number]
            run = replace(self._base, method=replace(self._base.method, **values))
            self.trials.append(Trial(number, values, run))
