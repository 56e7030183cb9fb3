"""The sections that compare adapted systems with their baselines."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analysis.report.charts import (
    MOST_NUMBERED_LABELS,
    confusion_matrices,
    gain_panels,
    legend_above,
    panels,
)
from analysis.report.drawing import BLUE, GREY, INK, ORANGE
from analysis.report.exhibits import Chart, Column, Content, Fit, Table
from analysis.statistics.adaptation import System, baseline_of, gains, scored_tasks, systems_of, unlike_pairs
from analysis.statistics.scores import Comparison
from analysis.tables import figure, signed

GAIN_COLUMNS: dict[str, Column] = {
    "system": "System",
    "baseline": "Baseline",
    "ua": ("UA", figure),
    "baseline_ua": ("Baseline's UA", figure),
    "gain": ("Gain", signed),
    "low": ("From", signed),
    "high": ("To", signed),
}
COLOURS = [ORANGE, "#2e9b6b", "#8b5fbf", BLUE, "#d6a500", "#d8609a", "#3fb8c9", "#7a5230"]
MARKS: dict[str, dict] = {
    "source": {"marker": "o", "markersize": 4.5, "markeredgewidth": 0, "alpha": 0.25, "linestyle": ""},
    "target": {"marker": "x", "markersize": 3, "markeredgewidth": 0.7, "linestyle": ""},
}


def gains_section(comparison: Comparison) -> Content:
    """Show what each system gains over a baseline that does not adapt."""
    systems, tasks = systems_of(comparison), scored_tasks(comparison)
    if not tasks or not any(system.adapts for system in systems):
        return None
    by_task, means = gains(comparison)
    if by_task.empty:
        return "A gain needs a score of an unadapted `source`, `linear` or `probe` on the same upstream."
    caption = "Gain in UA over the baseline, with 95% intervals. Orange marks a loss."
    where = f"The mean over {len(tasks)} tasks" if len(tasks) > 1 else f"On {tasks[0]}"
    baselines = set(means["baseline"])
    return {
        "mean": Table.of("gain-mean", f"{where}, with 95% intervals.", means, GAIN_COLUMNS),
        "by_task": Table.of("gain", "The gain on each task.", by_task, {"task": "Task", **GAIN_COLUMNS}),
        "chart": Chart(
            "gain", caption, partial(gain_panels, titled(by_task, means, tasks), list(means["system"]))
        ),
        "unlike": unlike_pairs(means, systems),
        "stand_ins": [each.name for each in systems if each.name in baselines and each.algorithm != "source"],
        "unadapted": [each.name for each in systems if not each.adapts and each.name in set(means["system"])],
        "by_agreement": [each.name for each in systems if each.by_agreement and not each.adapts],
        "absent": [each.name for each in systems if each.adapts and each.name not in set(means["system"])],
    }


def titled(by_task: pd.DataFrame, means: pd.DataFrame, tasks: list[str]) -> list[tuple[str, pd.DataFrame]]:
    """Return the gains of each task under its name, after their means if there are several tasks."""
    several = len(tasks) > 1 and means["gain"].notna().any()
    return [(f"Mean of {len(tasks)} tasks", means.dropna(subset="gain"))] * int(several) + list(
        by_task.groupby("task")
    )


def before_after_section(comparison: Comparison) -> Content:
    """Show confusion matrices and embeddings of each mismatched task, before and after adaptation."""
    systems = systems_of(comparison)
    shown = {task: stages for task in comparison.mismatched if (stages := _stages(comparison, task, systems))}
    if not shown:
        return None
    matrices, crowded, maps, unmapped = [], [], {}, []
    points = {} if comparison.maps is None else dict(list(comparison.maps.groupby(["task", "system"])))
    for number, (task, stages) in enumerate(shown.items(), 1):
        each = comparison.predictions.get(task)
        if each and len(each.labels) > MOST_NUMBERED_LABELS:
            crowded.append(task)
        elif each and "Before" in stages:
            pair = {stage: each.matrix(stages[stage]) for stage in ("Before", "After")}
            caption = f"{task}: {stages['Before']}, then {stages['After']}"
            matrices.append(Chart(f"before-after-{number}", caption, partial(confusion_matrices, pair)))
        mapped = {stage: system for stage, system in stages.items() if (task, system) in points}
        unmapped += [f"{system} on {task}" for stage, system in stages.items() if stage not in mapped]
        if mapped:
            maps[task] = {f"{stage}: {system}": points[task, system] for stage, system in mapped.items()}
    caption = "Both domains on the first two principal components of a system's embeddings, in one run."
    return {
        "matrices": matrices,
        "crowded": crowded,
        "map": Chart("embedding-map", caption, partial(_draw_maps, maps)) if maps else None,
        "unmapped": unmapped,
    }


def _stages(comparison: Comparison, task: str, systems: list[System]) -> dict[str, str]:
    """Return the best adapted system, its baseline and the best SOT. Without scores, `auto` is the best."""
    assert comparison.runs is not None
    finished = set(comparison.runs.loc[comparison.runs["task"] == task, "system"])
    systems = [each for each in systems if each.name in finished]
    scores = comparison.scores[task].fillna(0)
    adapted = sorted(
        (each for each in systems if each.adapts and not each.oracle),
        key=lambda each: (-scores[each.name], each.algorithm != "auto"),
    )
    if not adapted:
        return {}
    best = adapted[0]
    sot = next((each for each in adapted if each.algorithm == "sot" and not each.is_zero("eta")), best)
    stages = {"Before": baseline_of(best, systems), "After": best, "SOT": None if sot == best else sot}
    return {stage: system.name for stage, system in stages.items() if system}


def _draw_maps(maps: dict[str, dict[str, pd.DataFrame]], canvas: Figure, fit: Fit) -> None:
    labels = sorted({label for row in maps.values() for own in row.values() for label in own["label"]} - {""})
    colours = dict(zip(labels, COLOURS, strict=False)) if len(labels) <= len(COLOURS) else {}
    plain = {"source": BLUE, "target": INK}
    grid = panels(canvas, fit, [(task, list(row)) for task, row in maps.items()], height=1.7, below=0.12)
    for row, line in zip(maps.values(), grid, strict=True):
        for points, axes in zip(row.values(), line, strict=True):
            for (domain, label), own in points.groupby(["domain", "label"]):
                colour = colours.get(label, plain[domain])
                axes.plot(own["x"], own["y"], color=colour, rasterized=True, **MARKS[domain])
            axes.set(xticks=[], yticks=[])
            axes.spines[:].set(visible=True, color=GREY, linewidth=0.3)
    keys = [
        (domain.capitalize(), Line2D([], [], color=INK if colours else plain[domain], **mark))
        for domain, mark in MARKS.items()
    ]
    keys += [
        (fit(label, 1), Line2D([], [], color=colour, marker="s", linestyle=""))
        for label, colour in colours.items()
    ]
    legend_above(canvas, keys)
