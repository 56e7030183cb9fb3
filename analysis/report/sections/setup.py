"""The section on what was run: each system's settings, the versions and the hardware."""

from collections import Counter
from typing import Any

import pandas as pd

from analysis.report.exhibits import Column, Content, Table
from analysis.statistics.adaptation import System, systems_in
from analysis.statistics.scores import Comparison
from analysis.statistics.searches import SEARCH
from analysis.tables import counted, listing, setting_text
from analysis.wording import joint_name, range_text

SETTING_COLUMNS: dict[str, Column] = {
    "system": "System",
    "setting": "Setting",
    "value": "Value",
    "range": "Searched range",
}
DEVICES = {"cpu": "a CPU", "cuda": "a GPU"}


def setup_section(comparison: Comparison) -> Content:
    """List each method's settings and search, each upstream's model, and the software and machines."""
    if comparison.runs is None or comparison.trials is None:
        return None
    # A failed run's settings may be why it failed.
    failed = pd.DataFrame([run for run in comparison.failures if run["kind"] == "final"])
    runs = pd.concat([comparison.runs, failed], ignore_index=True)
    systems = systems_in(runs, comparison.trials)
    rows = [row for system in systems for row in _rows(system)]
    table = pd.DataFrame(rows, columns=list(SETTING_COLUMNS))
    models = runs.dropna(subset="model").groupby("upstream")["model"].first()
    costs = comparison.runs["cost"].dropna()
    return {
        "methods": _methods(systems, comparison.trials),
        "table": Table.of("settings", "Every setting of every system.", table, SETTING_COLUMNS),
        "upstreams": [name if model == name else f"{name} ({model})" for name, model in models.items()],
        "devices": [
            f"{counted(count, 'final run')} on {DEVICES.get(device, device)}"
            for device, count in comparison.runs["device"].value_counts().items()
        ],
        "extractors": sorted({cost["hardware"] for cost in costs}),
        **_environments(comparison.runs["environment"]),
    }


def _rows(system: System) -> list[tuple[str, str, str | None, str | None]]:
    fixed = {"method": system.algorithm} | dict(sorted(system.settings.items()))
    return [
        *((system.name, name, setting_text(value), None) for name, value in fixed.items()),
        *((system.name, name, None, range_text(given)) for name, given in system.ranges.items()),
    ]


def _methods(systems: list[System], trials: pd.DataFrame) -> list[dict[str, Any]]:
    """Describe each of the study's methods once for all its upstreams, and a variant by what differs."""
    alike: dict[tuple, list[System]] = {}
    for system in systems:
        alike.setdefault((system.label, frozenset(system.settings.items())), []).append(system)
    methods, first = [], dict[str, tuple[System, str]]()
    # The method that has its algorithm's name is the one that the others vary.
    for group in sorted(
        alike.values(), key=lambda each: (each[0].algorithm, each[0].label != each[0].algorithm)
    ):
        system = group[0]
        name = joint_name(pd.DataFrame([{"system": each.name, "upstream": each.upstream} for each in group]))
        model, like = first.setdefault(system.algorithm, (system, name))
        varies = (
            model is not system and model.settings.keys() <= system.settings.keys() | system.ranges.keys()
        )
        shown = system.settings.items() - (model.settings.items() if varies else set())
        own = trials[trials["system"].isin([each.name for each in group])]
        methods.append(
            {
                "name": name,
                "algorithm": system.algorithm,
                "like": like if varies else None,
                "settings": [
                    f"{setting}: {setting_text(value)}"
                    for setting, value in sorted(shown, key=lambda each: (each[0] != "encoder", each))
                ],
                "ranges": {setting: range_text(given) for setting, given in system.ranges.items()},
                "trials": own.groupby(SEARCH).size().max(),
                "criteria": sorted(set(own["select"])),
            }
        )
    return methods


def _environments(environments: pd.Series) -> dict[str, Any]:
    """Count the final runs by their driver's software, and by its machine."""
    software, machines = Counter[str](), Counter[str]()
    for each in environments.dropna():
        versions = [f"{name} {version}" for name, version in each["versions"].items()]
        commit = f"; sergrid's commit {each['commit']}" if each["commit"] else ""
        software[listing(versions, len(versions)) + commit] += 1
        machines["{cpu}, {cores} cores, {memory_gib} GiB, {system}".format_map(each["machine"])] += 1
    return {"software": software, "machines": machines, "unrecorded": int(environments.isna().sum())}
