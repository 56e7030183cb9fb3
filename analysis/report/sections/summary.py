"""The sections that give the study's answer in words, and list its data and failures."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from analysis.report.exhibits import Column, Content, Table
from analysis.sources.predictions import FILE
from analysis.statistics.adaptation import (
    System,
    gains,
    one_class_tasks,
    scored_tasks,
    systems_of,
    unlike_pairs,
)
from analysis.statistics.ranks import ALPHA
from analysis.statistics.scores import Comparison
from analysis.statistics.targets import Target, assuming_even_shares, targets
from analysis.tables import figure
from analysis.wording import fallbacks, gaps, run_text

ACCURACY: dict[str, Column] = {
    "system": "System",
    "right": ("Right", figure),
    "clips": ("Of", "{:.0f}".format),
    "accuracy": ("Accuracy", figure),
    "low": ("From", figure),
    "high": ("To", figure),
}
FAILURE_COLUMNS: dict[str, Column] = {
    "task": "Task",
    "system": "System",
    "fold": ("Fold", str),
    "run": "Run",
    "error": "Cause",
}


def target_section(comparison: Comparison) -> Content:
    """Show what is known of each target that has no labels, or has checked clips."""
    parts = [
        {"task": target.task, "sentences": target.sentences(), "tables": _target_tables(target, number)}
        for number, target in enumerate(targets(comparison), 1)
    ]
    return {"targets": parts, "predictions_file": FILE} if parts else None


def _target_tables(target: Target, number: int) -> list[Table]:
    tables = []
    if (shares := target.shares) is not None:
        caption = f"Percent of the clips of {target.task} that each system puts in each class."
        tables.append(Table.grid(f"predicted-{number}", caption, shares, shares / 100))
    if len(accuracy := target.accuracy):
        caption = "Accuracy on the checked clips, with 95% intervals. The best on so few clips is overrated."
        tables.append(Table.of(f"checked-{number}", caption, accuracy.reset_index(), ACCURACY))
    return tables


def answer_section(comparison: Comparison) -> Content:
    """Say which system wins, and what the study cannot tell."""
    ranked, stats = comparison.ranked, comparison.stats
    differ = stats["friedman_p"] is not None and stats["friedman_p"] < ALPHA
    leaders = _leaders(comparison)
    behind = (ranked["mean_rank"] - ranked["mean_rank"].min()).drop(leaders)
    beaten = behind > (stats["critical_difference"] if differ else np.inf)
    scored = [task for task in comparison.scores if len(comparison.contenders(task))]
    systems = [each for each in systems_of(comparison) if not each.oracle]
    return {
        "searched": _labels(each for each in systems if each.searched),
        "unsearched": _labels(each for each in systems if not each.searched),
        "encoders": {
            encoder: _labels(each for each in systems if each.settings.get("encoder") == encoder)
            for encoder in sorted({each.settings.get("encoder", "") for each in systems} - {""})
        },
        "leaders": leaders,
        "differ": differ,
        "beaten": list(behind.index[beaten]),
        "close": list(behind.index[~beaten]),
        "other_leaders": {view.metric: _leaders(view) for view in comparison.by_metric[1:]},
        "tasks": [_on_task(comparison, task) for task in scored],
        "by_clip": [task for task, tally in comparison.tallies.items() if tally.unit == "clip"],
        "one_seed": comparison.cells is not None and (comparison.cells["seeds"] == 1).any(),
        "gaps": [*gaps(comparison), *fallbacks(comparison)],
        "classes": _classes(comparison),
        "adaptation": _adaptation(comparison),
        "any_score": comparison.scores.notna().any(axis=None),
        "one_class": one_class_tasks(comparison),
    }


def _labels(systems: Iterable[System]) -> list[str]:
    return list(dict.fromkeys(system.label for system in systems))


def _adaptation(comparison: Comparison) -> dict[str, Any] | None:
    systems, tasks = systems_of(comparison), scored_tasks(comparison)
    adapting = [system.name for system in systems if system.adapts and not system.oracle]
    means = gains(comparison)[1].dropna(subset="gain")
    means = means[means["system"].isin(adapting)]
    if means.empty:
        return None
    assert comparison.runs is not None
    runs = comparison.runs[comparison.runs["task"].isin(tasks)]
    known = runs[["stated_shares", "checked"]].notna().any(axis="columns").all()
    blind = [system.name for system in systems if system.name in adapting and system.assumes_shares(known)]
    return {
        "best": means.iloc[0],
        "unlike": unlike_pairs(means[:1], systems),
        "by_agreement": [system.name for system in systems if system.by_agreement],
        "assuming": assuming_even_shares(blind),
        "tasks": tasks,
        "systems": len(means),
        "ahead": list(means["system"][means["low"] > 0]),
        "behind": list(means["system"][means["high"] < 0]),
        "unclear": list(means["system"][(means["low"] <= 0) & (means["high"] >= 0)]),
    }


def _best(scores: pd.Series) -> list[str]:
    return list(scores.index[np.isclose(scores, scores.max(), rtol=1e-12, atol=0)])


def _leaders(view: Comparison) -> list[str]:
    return _best(-view.ranked["mean_rank"])


def _on_task(comparison: Comparison, task: str) -> dict[str, Any]:
    standing = comparison.contenders(task)
    best = _best(standing)
    facts = {"name": task, "best": best, "score": standing.iloc[0], "others": len(standing) - len(best)}
    if comparison.cells is None or not (tally := comparison.tallies.get(task)):
        return facts | {"interval": None, "close": None, "seeds_overlap": False}
    p = tally.versus(comparison.metric, best[0])["p_holm"][standing.index.drop(best)]
    seeds = comparison.cells.xs(task, level="task")
    return facts | {
        "interval": tally.intervals.loc[comparison.metric, best[0]],
        "close": list(p.index[p >= ALPHA]),
        "seeds_overlap": seeds["ua_max"][p.index[p < ALPHA]].max() >= seeds["ua_min"][best[0]],
    }


def _classes(comparison: Comparison) -> dict[tuple[str, ...], list[str]]:
    """Group the tasks by the classes that they score."""
    tasks: dict[tuple[str, ...], list[str]] = {}
    for task, classes in comparison.classes.items():
        tasks.setdefault(classes, []).append(task)
    tasks.pop((), None)
    return tasks


def data_section(comparison: Comparison) -> Content:
    """List each task's classes, clips and split."""
    return {"tasks": comparison.data} if comparison.data else None


def failures_section(comparison: Comparison) -> Content:
    """List the runs that failed, with their causes."""
    if not comparison.failures:
        return None
    rows = pd.DataFrame([run | {"run": run_text(run)} for run in comparison.failures])[list(FAILURE_COLUMNS)]
    return {"table": Table.of("failures", "A seed that lacks a fold is not scored.", rows, FAILURE_COLUMNS)}
