"""A search space, and Optuna's proposals in it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

type Values = dict[str, Any]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def widened(name: str, given: dict[str, Any], value: Any) -> dict[str, Any]:
    """Stretch a setting's range to include this value."""
    if "choices" in given:
        return given if value in given["choices"] else {"choices": [*given["choices"], value]}
    if not _is_number(value):
        return given
    if given.get("log") and value <= 0:
        raise ValueError(
            f"{name} is {value:g}, which its logarithmic range cannot include; "
            f"keep that value with `hold: [{name}]`, or give a range of your own"
        )
    return given | {"low": min(given["low"], value), "high": max(given["high"], value)}


def nearest(name: str, given: dict[str, Any], value: Any) -> Any:
    """Return the value of a setting's range that is nearest to this one. Of words, that is the first."""
    if "choices" in given:
        if value in given["choices"]:
            return value
        numbers = [choice for choice in given["choices"] if _is_number(choice) and _is_number(value)]
        return min(numbers, key=lambda choice: abs(choice - value), default=given["choices"][0])
    if value is None:
        raise ValueError(f"{name} is not set; to search it, give the method a value to start from")
    if not _is_number(value):
        raise ValueError(f"{name} is {value!r}, not a number, so it takes {{choices: [...]}}")
    return type(value)(min(max(value, given["low"]), given["high"]))


def _distribution(given: dict[str, Any], start: Any) -> BaseDistribution:
    if "choices" in given:
        return CategoricalDistribution(given["choices"])
    return (IntDistribution if type(start) is int else FloatDistribution)(**given)


@dataclass(frozen=True)
class Space:
    """Ranges by setting, as written in a study or a space's file, and the values of the first trial."""

    ranges: dict[str, Any]
    start: Values

    def distributions(self) -> dict[str, BaseDistribution]:
        return {name: _distribution(self.ranges[name], self.start[name]) for name in sorted(self.ranges)}

    def extremes(self) -> list[tuple[str, Any]]:
        """Return (setting, value) for every choice, and for both ends of every range."""
        return [
            (name, value)
            for name, given in self.ranges.items()
            for value in given.get("choices") or (given["low"], given["high"])
        ]

    def propose(
        self, history: Sequence[tuple[Mapping[str, Any], float]], size: int, seed: int
    ) -> list[Values]:
        """Propose the next generation's values from the history alone, so that a search can resume."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        distributions = self.distributions()
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(
                seed=int(np.random.SeedSequence([seed, len(history)]).generate_state(1)[0]),
                n_startup_trials=8,
                multivariate=True,
                constant_liar=True,  # Spreads a generation's trials, which cannot learn from one another.
            )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(
            optuna.trial.create_trial(params=dict(values), distributions=distributions, value=objective)
            for values, objective in history
        )
        if not history:
            study.enqueue_trial(self.start)
        return [study.ask(distributions).params for _ in range(size)]
