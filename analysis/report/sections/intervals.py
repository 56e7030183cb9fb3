"""Each score with its bootstrap interval."""

from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analysis.report.charts import NAME_WIDTH, axes_at, name_rows, pitch
from analysis.report.drawing import BLUE, FAINT, ORANGE
from analysis.report.exhibits import Chart, Column, Content, Fit, Table, named
from analysis.scores import Comparison
from analysis.uncertainty import FEWEST_UNITS, RESAMPLES
from analysis.wording import figure

TITLE = "Intervals"
PANELS_ACROSS, ALL_PANELS_WIDTH, WIDEST_PANEL, GAP = 5, 8.8, 4.0, 0.3


def gather(comparison: Comparison) -> Content:
    if not comparison.tallies:
        too_few = f"No task has {FEWEST_UNITS} labelled test clips."
        return too_few if comparison.predictions else comparison.why_no_predictions
    parts = [_part(view) for view in comparison.by_metric]
    return {"parts": parts, "resamples": RESAMPLES, "fewest": FEWEST_UNITS}


def _part(view: Comparison) -> dict[str, Any]:
    rows = pd.concat(
        pd.DataFrame({"task": task, "score": view.standing(task)})
        .join(tally.intervals.loc[view.metric])
        .assign(unit=tally.unit, units=tally.units)
        for task, tally in view.tallies.items()
    ).reset_index(names="system")
    columns: dict[str, Column] = {"task": "Task", "system": "System", "score": (view.metric, figure)}
    columns |= {"low": ("From", figure), "high": ("To", figure), "unit": "Resampled by"}
    name, caption = named("intervals", view), f"{view.metric} in percent, with 95% intervals."
    systems = list(view.ordered.dropna(how="all").index)
    return {
        "view": view,
        "table": Table.of(name, caption, rows, columns),
        "chart": Chart(
            name, f"{caption} Orange marks a task's best.", partial(_draw, rows, systems, view.metric)
        ),
    }


def _draw(rows: pd.DataFrame, systems: list[str], metric: str, canvas: Figure, fit: Fit) -> None:
    tasks = dict(list(rows.groupby("task", sort=False)))
    lines = -(-len(tasks) // PANELS_ACROSS)
    across = -(-len(tasks) // lines)
    width = min(WIDEST_PANEL, ALL_PANELS_WIDTH / across) - GAP
    labels = [fit(system, NAME_WIDTH) for system in systems]
    titles = [fit(task, width) for task in tasks]
    height = pitch(labels) * len(labels)
    for number, (title, task) in enumerate(zip(titles, tasks.values(), strict=True)):
        line, column = divmod(number, across)
        axes = axes_at(canvas, width, height, column * (width + GAP), -line * (height + pitch(titles) + 0.65))
        name_rows(axes, labels if column == 0 else [""] * len(labels))
        places = [systems.index(system) for system in task["system"]]
        colours = [ORANGE if score == task["score"].max() else BLUE for score in task["score"]]
        axes.hlines(range(len(labels)), 0, 1, FAINT, linewidth=0.4, transform=axes.get_yaxis_transform())
        axes.hlines(places, task["low"], task["high"], colours, linewidth=7, alpha=0.35)
        axes.scatter(
            task["score"], places, s=60, c=colours, marker="|", linewidth=1.4, clip_on=False, zorder=3
        )
        axes.set_title(title, y=1)
        axes.set_xlabel(f"{metric}, over {task['unit'].iloc[0]}s")
        axes.xaxis.set_major_locator(MaxNLocator(max(4, int(2 * width)), steps=[1, 2, 5, 10]))
        axes.grid(axis="x")
        axes.spines["left"].set_visible(False)
