"""Which systems adapt, their baselines, and their gains on tasks with a domain mismatch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from analysis.statistics.scores import Comparison
from analysis.statistics.searches import DERIVED, ranges_of
from analysis.statistics.uncertainty import interval

BASELINES = ["source", "linear", "probe"]  # The methods that do not adapt, in order of preference.
GAIN_COLUMNS = ["system", "baseline", "task", "ua", "baseline_ua", "gain", "low", "high"]


@dataclass(frozen=True)
class System:
    name: str
    upstream: str
    algorithm: str
    settings: dict[str, str]  # The settings that no search varies, as MLflow parameters.
    ranges: dict[str, dict[str, Any]]  # Those that its search varies.
    oracle: bool
    by_agreement: bool  # Whether its search chose by `auto`'s predictions for the target.

    @property
    def label(self) -> str:
        """The name without the upstream's."""
        return self.name.removeprefix(f"{self.upstream} + ")

    @property
    def searched(self) -> bool:
        return bool(self.ranges)

    @property
    def adabn(self) -> bool:
        return self.settings.get("adabn") == "True"

    @property
    def normalises_target(self) -> bool:
        return self.settings.get("normalize") in ("domains", "speakers")

    @property
    def adapts(self) -> bool:
        return self.adabn or self.normalises_target or self.algorithm not in BASELINES

    def assumes_shares(self, known: bool) -> bool:
        """Return whether it adapts as if the target's class shares were those of the source."""
        use_shares = self.settings.get("use_shares")
        infers = self.algorithm == "auto" or (self.normalises_target and use_shares != "False")
        follows = use_shares == "True" and not self.adabn
        return self.adapts and not (infers or (known and follows))

    def is_zero(self, setting: str) -> bool:
        return float(self.settings.get(setting, "nan")) == 0

    def nearest(self, others: list["System"]) -> "System | None":
        """Return the most similar system on the same upstream that is not an oracle.

        It prefers the same encoder, then being searched or not alike, then the fewest other differences.
        """
        return min(
            (other for other in others if other.upstream == self.upstream and not other.oracle),
            key=lambda other: (
                other.settings.get("encoder") != self.settings.get("encoder"),
                other.searched != self.searched,
                len(other.settings.items() - self.settings.items()),
            ),
            default=None,
        )


def systems_of(comparison: Comparison) -> list[System]:
    if comparison.runs is None or comparison.trials is None:
        return []
    return systems_in(comparison.runs, comparison.trials)


def systems_in(runs: pd.DataFrame, trials: pd.DataFrame) -> list[System]:
    """Return the systems of these final runs."""
    rows = trials.groupby("system").indices
    oracles, agreeing = (set(runs.loc[runs["select"] == name, "system"]) for name in ("oracle", "agreement"))
    systems = []
    for run in runs.drop_duplicates("system").itertuples():
        ranges = (
            ranges_of(trials[["ranges", "searched"]].iloc[rows[run.system]]) if run.system in rows else {}
        )
        varied = {"algorithm", "seed", *DERIVED, *ranges}
        fixed = {name: value for name, value in run.settings.items() if name not in varied}
        flags = run.system in oracles, run.system in agreeing
        systems.append(System(run.system, run.upstream, run.algorithm, fixed, ranges, *flags))
    return systems


def baseline_of(system: System, systems: list[System]) -> System | None:
    unadapted = [other for other in systems if not other.adapts]
    choices = (system.nearest([each for each in unadapted if each.algorithm == name]) for name in BASELINES)
    return next(filter(None, choices), None)


def one_class_tasks(comparison: Comparison) -> list[str]:
    return [task for task in comparison.mismatched if len(comparison.classes.get(task, ())) == 1]


def scored_tasks(comparison: Comparison) -> list[str]:
    """Return the mismatched tasks that have a score and more than one class."""
    trivial = one_class_tasks(comparison)
    return [
        task
        for task in comparison.mismatched
        if comparison.scores[task].notna().any() and task not in trivial
    ]


def gain(comparison: Comparison, system: str, baseline: str, tasks: list[str]) -> dict[str, float]:
    """Return the mean gain in UA over these tasks, with a paired interval. What cannot be computed is NaN."""
    ua, baseline_ua = comparison.scores.loc[[system, baseline], tasks].mean(axis="columns", skipna=False)
    low = high = np.nan
    if pd.notna(ua - baseline_ua) and comparison.tallies.keys() >= set(tasks):
        draws = [comparison.resampled[task] for task in tasks]
        gaps = np.mean([draw[system] - draw[baseline] for draw in draws], axis=0)
        low, high = interval(gaps, min(comparison.tallies[task].units for task in tasks))
        # Two systems that happen to agree on a few clips may still differ on others.
        least = 100 * min(comparison.tallies[task].unseen_share for task in tasks) / len(tasks)
        low, high = min(low, ua - baseline_ua - least), max(high, ua - baseline_ua + least)
    return {"ua": ua, "baseline_ua": baseline_ua, "gain": ua - baseline_ua, "low": low, "high": high}


def gains(comparison: Comparison) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each system's gain over its baseline, by task and on average. Both are empty if none adapts."""
    systems, tasks = systems_of(comparison), scored_tasks(comparison)
    pairs = [(each, base) for each in systems if (base := baseline_of(each, systems)) and base != each]
    by_task, means = [], []
    for system, baseline in pairs if tasks and any(system.adapts for system, _ in pairs) else []:
        names = {"system": system.name, "baseline": baseline.name}
        by_task += [
            names | {"task": task} | gain(comparison, system.name, baseline.name, [task]) for task in tasks
        ]
        means.append(names | gain(comparison, system.name, baseline.name, tasks))
    mean = pd.DataFrame(means, columns=GAIN_COLUMNS).drop(columns="task")
    mean = mean.sort_values("gain", ascending=False)
    mean = mean.sort_values("system", key=lambda names: names.isin(comparison.oracles), kind="stable")
    return pd.DataFrame(by_task, columns=GAIN_COLUMNS).dropna(subset="gain"), mean


def unlike_pairs(means: pd.DataFrame, systems: list[System]) -> dict[str, list[str]]:
    """Return the systems of these gains of which only the `system`, or only the `baseline`, had a search."""
    searched = means[["system", "baseline"]].isin([each.name for each in systems if each.searched])
    unlike = searched["system"] != searched["baseline"]
    return {side: list(means["system"][unlike & searched[side]]) for side in searched}
