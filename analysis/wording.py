"""Sentences about scores and missing scores, shared by the terminal and the report."""

from typing import Any

import pandas as pd

from analysis.statistics.scores import Comparison
from analysis.tables import figure, listing, setting_text


def cell_text(comparison: Comparison, system: str, task: str) -> str:
    """Return a score as text, with its standard deviation if seeds differ, or the reason it is missing."""
    if comparison.cells is None:
        return figure(comparison.scores.at[system, task], 2)
    if (system, task) not in comparison.cells.index:
        return "not run"
    cell, metric = comparison.cells.loc[system, task], comparison.metric.lower()
    if pd.isna(cell[metric]):
        return "no labels" if cell["seeds"] else "failed" if cell["failed_runs"] else "incomplete"
    varies = cell[f"{metric}_min"] < cell[f"{metric}_max"]
    text = figure(cell[metric]) + (f" ± {figure(cell[f'{metric}_std'])}" if varies else "")
    if cell["seeds"] < cell["seeds_tried"]:
        text += f" ({cell['seeds']:.0f} of {cell['seeds_tried']:.0f} seeds)"
    return text


def run_text(run: dict) -> str:
    return f"trial {run['trial']}" if run["kind"] == "trial" else f"seed {run['seed']}"


def range_text(given: dict[str, Any]) -> str:
    """Describe a range from `ranges_of`."""
    if "choices" in given:
        return " or ".join(map(setting_text, given["choices"]))
    ends = f"{setting_text(given['low'])} to {setting_text(given['high'])}"
    return ends + (", as tried" if given.get("seen") else ", log" if given.get("log") else "")


def joint_name(runs: pd.DataFrame) -> str:
    """Name the systems of one method's runs together, as in "3 upstreams + sot"."""
    system, upstream = runs[["system", "upstream"]].iloc[0]
    count = runs["upstream"].nunique()
    return system if count == 1 else f"{count} upstreams{system.removeprefix(upstream)}"


def fallbacks(comparison: Comparison) -> list[str]:
    """Return a sentence for each system that has a search without a winner."""
    places: dict[str, list[str]] = {}
    folded = {search["task"] for search in comparison.searches if search["fold"]}
    for search in comparison.searches:
        if search["fell_back"]:
            fold = f" (fold {search['fold']})" * (search["task"] in folded)
            places.setdefault(search["system"], []).append(search["task"] + fold)
    return [
        f"The search of {system} has no winner on {listing(tasks)}: every trial that ran in full diverged or"
        " collapsed, so its final runs use the method's own values."
        for system, tasks in places.items()
    ]


def gaps(comparison: Comparison) -> list[str]:
    """Return a sentence for each reason why tasks or systems are left out of the ranks."""
    scores = comparison.scores
    unscored = [task for task in scores if scores[task].isna().all()]
    reasons: dict[str, list[str]] = {}
    for task in unscored:
        states = {cell_text(comparison, system, task) for system in scores.index}
        if "no labels" in states:
            reason = "There are no test labels for"
        else:
            reason = "Every system failed on" if states == {"failed"} else "No system has a score on"
        reasons.setdefault(reason, []).append(task)
    sentences = [f"{why} {listing(tasks)}, which the ranks leave out." for why, tasks in reasons.items()]
    contenders = scores.drop(index=comparison.oracles, columns=unscored)
    if lacking := list(contenders.index[contenders.isna().any(axis="columns")]):
        sentences.append(f"Not ranked, for lack of a score on some task: {listing(lacking)}.")
    if comparison.oracles:
        sentences.append(
            f"Shown but not ranked: {listing(comparison.oracles)}. An oracle's search chose by the test"
            " labels, so its scores are out of reach on a target without labels."
        )
    return sentences
