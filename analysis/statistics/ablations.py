"""What each part of SOT adds: a system against a variant that lacks the part and is otherwise the same."""

import pandas as pd

from analysis.statistics.adaptation import System, gain, scored_tasks, systems_of
from analysis.statistics.scores import Comparison

# The settings that take each part out.
PARTS = {
    "transport": {"eta": "0"},
    "margin": {"margin": "none"},
    "SimSiam": {"mu": "0"},
    "transport and SimSiam": {"eta": "0", "mu": "0"},
}
COLUMNS = ["system", "part", "without", "task", "ua", "without_ua", "gain", "low", "high"]


def lacks(system: System) -> set[str]:
    """Return the settings by which an SOT system takes a part out."""
    zeros = {name for name in ("eta", "mu") if system.is_zero(name)}
    return zeros | {"margin"} if system.settings.get("margin") == "none" else zeros


def differences(system: System, other: System) -> dict[str, str]:
    """Return the system's values of the settings that both fix, and fix differently."""
    return {
        name: value
        for name, value in sorted(system.settings.items())
        if other.settings.get(name, value) != value
    }


def ablated(systems: list[System]) -> list[tuple[System, dict[str, System]]]:
    """Return the fullest SOT systems that have ablations, each with its variants by the part that they lack.

    A variant has the same upstream, and a search only if the system has one by the same criterion.
    """
    families: dict[tuple[bool, str, bool, bool], list[System]] = {}
    for each in systems:
        if each.algorithm == "sot":
            families.setdefault((each.searched, each.upstream, each.oracle, each.by_agreement), []).append(
                each
            )
    found = []
    for _, family in sorted(families.items()):
        wholes = [(whole, variants) for whole in family if (variants := _variants(whole, family))]
        best = max((_fullness(*each) for each in wholes), default=None)
        found += [each for each in wholes if _fullness(*each) == best]
    return found


def _fullness(whole: System, variants: dict[str, System]) -> tuple[int, int]:
    return -len(lacks(whole)), len(variants)


def _variants(whole: System, family: list[System]) -> dict[str, System]:
    return {
        part: each
        for part, settings in PARTS.items()
        for each in reversed(family)
        if lacks(each) ^ lacks(whole) == lacks(each) & set(settings) == set(settings)
        and differences(each, whole).keys() <= settings.keys()
        and each.ranges.keys() <= whole.ranges.keys()
    }


def contributions(comparison: Comparison) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the UA that each part adds, with a paired 95% interval, by task and on average."""
    tasks, by_task, means = scored_tasks(comparison), [], []
    for whole, variants in ablated(systems_of(comparison)) if tasks else []:
        for part, without in variants.items():
            names = {"system": whole.name, "part": part, "without": without.name}
            by_task += [
                names | {"task": task} | gain(comparison, whole.name, without.name, [task]) for task in tasks
            ]
            means.append(names | gain(comparison, whole.name, without.name, tasks))
    each, mean = (
        pd.DataFrame(rows).rename(columns={"baseline_ua": "without_ua"}).reindex(columns=COLUMNS)
        for rows in (by_task, means)
    )
    return each.dropna(subset="gain"), mean.drop(columns="task")
