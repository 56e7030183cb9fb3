"""The section on which searched settings mattered, and how the objective depends on each."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analysis.report.charts import (
    MOST_VECTOR_TRIALS,
    legend_above,
    mark_trials,
    panels,
    share_scale,
    trial_keys,
    value_axis,
)
from analysis.report.drawing import INK, ORANGE
from analysis.report.exhibits import Chart, Column, Content, Fit, Table
from analysis.statistics.importance import Sweep
from analysis.statistics.ranks import ALPHA
from analysis.statistics.scores import Comparison
from analysis.statistics.searches import SEARCH
from analysis.tables import figure, p_value, setting_text
from analysis.wording import joint_name, range_text

COLUMNS: dict[str, Column] = {
    "setting": "Setting",
    "range": "Range",
    "importance": ("Importance", lambda percent: f"{figure(percent, 0)}%"),
    "p_holm": ("p (Holm)", p_value),
    "effect": "Effect",
}
LINES: dict[bool, tuple[str, dict]] = {
    True: ("Medians", {"color": INK, "linewidth": 1.4}),
    False: ("Medians, within chance", {"color": INK, "linewidth": 0.8, "linestyle": "--"}),
}
FEWEST_FOR_A_MEDIAN = 3
HINDSIGHT: dict = {"marker": "+", "markersize": 4, "markeredgewidth": 0.7, "color": ORANGE, "linestyle": ""}


def effects_section(comparison: Comparison) -> Content:
    """Show each searched setting's importance and the objective against it, for each method."""
    if comparison.trials is None or comparison.trials.empty:
        return None
    methods = comparison.trials.groupby("method")
    parts = [_part(trials, number) for number, (_, trials) in enumerate(methods, 1)]
    return {"parts": parts, "any_effects": any(part["table"] for part in parts)}


def _part(trials: pd.DataFrame, number: int) -> dict[str, Any]:
    every, *promoted = Sweep.of(trials)
    name, searches = joint_name(trials), trials.groupby(SEARCH).ngroups
    part = {"name": name, "searches": searches, "sweep": every, "whole": next(iter(promoted), None)}
    if (effects := every.effects) is None:
        return part | {"table": None}
    rows = effects.reset_index()
    rows["range"] = [range_text(every.ranges[setting]) for setting in rows["setting"]]
    rows["effect"] = np.where(rows["clear"], "clear", "could be chance")
    caption = f"Each setting's importance to {name}."
    return part | {
        "table": Table.of(f"importance-{number}", caption, rows[list(COLUMNS)], COLUMNS),
        "decisive": list(effects.index[effects["clear"]]),
        "charts": [
            _chart(sweep, list(effects.index), number, pooled=searches > 1)
            for sweep in (every, *promoted)
            if sweep.p_holm is not None
        ],
    }


def _chart(sweep: Sweep, order: list[str], number: int, pooled: bool) -> Chart:
    assert sweep.p_holm is not None
    trials = sweep.trials
    points = trials[["state", "winner"]].assign(score=sweep.scores, ua=np.nan)
    if sweep.short:
        ran = np.where(trials["pruned"], "pruned", "sound")
        points["state"] = points["state"].where(sweep.scores.isna(), ran)
    else:  # An oracle's objective is the test UA.
        points["ua"] = trials["hindsight_ua"].where(sweep.scores.notna() & (trials["select"] != "oracle"))
    if pooled:
        scores = points[["score", "ua"]]
        points[["score", "ua"]] = scores - scores.groupby([trials[key] for key in SEARCH]).transform("median")
    settings = [
        (name, values, sweep.ranges[name], sweep.groups(name, values), bool(sweep.p_holm[name] < ALPHA))
        for name in order
        if (values := sweep.values.get(name)) is not None
    ]
    runs = "short run" if sweep.short else "whole run"
    caption = f"The objective of each {runs}{', less the median of its search,' * pooled} against each value."
    name = f"objective-{'short' if sweep.short else 'whole'}-{number}"
    return Chart(name, caption, partial(_draw, points, settings, runs.capitalize() + "s"))


def _draw(points: pd.DataFrame, settings: list[tuple], runs: str, canvas: Figure, fit: Fit) -> None:
    [line] = panels(canvas, fit, [(runs, [name for name, *_ in settings])], height=1.25, below=0.45)
    for (_, values, given, groups, clear), axes in zip(settings, line, strict=True):
        own = points.assign(x=_places(values, given, axes, fit))
        mark_trials(axes, own)
        if own["ua"].notna().any():
            axes.plot(own["x"], own["ua"], zorder=1.5, rasterized=len(own) > MOST_VECTOR_TRIALS, **HINDSIGHT)
        grouped = own.groupby(groups)
        medians = grouped[["x", "score"]].median()[grouped["score"].count() >= FEWEST_FOR_A_MEDIAN]
        if "choices" in given:
            style = LINES[clear][1]
            axes.hlines(medians["score"], medians["x"] - 0.3, medians["x"] + 0.3, **style)
        else:
            axes.plot(medians["x"], medians["score"], **LINES[clear][1])
    share_scale(line, points[["score", "ua"]].stack(), room_below=0.2)
    keys = [LINES[clear] for clear in sorted({clear for *_, clear in settings}, reverse=True)]
    keys += [("Test UA, after the fact", HINDSIGHT)] * int(points["ua"].notna().any())
    legend_above(canvas, [*trial_keys(points), *((name, Line2D([], [], **style)) for name, style in keys)])


def _places(values: pd.Series, given: dict[str, Any], axes: Axes, fit: Fit) -> pd.Series:
    """Label a setting's axis, and return each value's position on it."""
    if "choices" not in given:
        return value_axis(axes, values, given["low"], given["high"], given.get("log", False))
    choices, inches = given["choices"], axes.bbox.width / axes.figure.dpi
    step = -(-len(choices) // max(2, int(inches / 0.4)))
    labels = [
        fit(setting_text(choice)[:16], inches * step / len(choices) - 0.05) for choice in choices[::step]
    ]
    axes.set_xticks(range(0, len(choices), step), labels)
    axes.set_xlim(-0.5, len(choices) - 0.5)
    return values
