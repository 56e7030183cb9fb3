"""The sections on upstreams: which layers are used, and what extraction costs."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from analysis.report.charts import NAME_WIDTH, axes_at, heat_map, pitch
from analysis.report.drawing import BLUE, FAINT, ORANGE
from analysis.report.exhibits import Chart, Column, Content, Fit, Table
from analysis.statistics.scores import Comparison
from analysis.tables import figure

LAYER_COLOURS = LinearSegmentedColormap.from_list("less and more", [ORANGE, "#eeeeee", BLUE])
LAYER_COLUMNS: dict[str, Column] = {
    "system": "System",
    "task": "Task",
    "layer": ("Layer", str),
    "percent": ("Weight in percent", partial(figure, digits=2)),
}
WIDTH, LEAST_HEIGHT = 6.0, 2.6
COST_COLUMNS: dict[str, Column] = {
    "system": "System",
    "ua": ("Mean UA", figure),
    "seconds_per_hour": ("Seconds per hour of audio", partial(figure, digits=2)),
    "audio_hours": ("Hours timed", partial(figure, digits=2)),
    "hardware": "Hardware",
}


def layers_section(comparison: Comparison) -> Content:
    """Show the weights that each system learned for its upstream's layers."""
    if comparison.runs is None:
        return None
    if len(comparison.runs) and comparison.runs["layer_weights"].isna().all():
        return "Running the study again adds to MLflow any that were learned, and repeats no run."
    rows = [
        (system, task, layer, 100 * weight)
        for (system, task), runs in comparison.runs.dropna(subset="layer_weights").groupby(["system", "task"])
        if (mixes := [mix for mix in runs["layer_weights"] if len(mix) > 1])
        for layer, weight in enumerate(np.mean(mixes, axis=0))
    ]
    if not rows:
        return None
    weights = pd.DataFrame(rows, columns=list(LAYER_COLUMNS))
    mean = (
        weights.pivot_table("percent", "system", "layer").reindex(comparison.ordered.index).dropna(how="all")
    )
    relative = mean.div(mean.mean(axis="columns"), axis="index").rename(columns=str)
    caption = (
        "Each layer's learned weight, as a multiple of an equal share: the mean over tasks, folds and seeds."
    )
    return {
        "chart": Chart("layer-weights", caption, partial(_draw_layers, relative)),
        "table": Table.of("layer-weights", "The weights on each task.", weights, LAYER_COLUMNS),
    }


def _draw_layers(relative: pd.DataFrame, canvas: Figure, fit: Fit) -> None:
    reach = max(0.01, (relative - 1).abs().max(axis=None))
    cell = (max(0.28, min(0.5, 6.5 / relative.shape[1])), 0.25)
    limits = (1 - reach, 1 + reach)
    heat_map(canvas, fit, relative, None, cell, LAYER_COLOURS, limits, scale="Multiple of an equal share")
    canvas.axes[0].set_xlabel("Layer", labelpad=20)


def cost_section(comparison: Comparison) -> Content:
    """Plot accuracy against the time that extraction takes."""
    if comparison.runs is None or comparison.ranked.empty:
        return None
    # Each kind of feature is timed apart, but all come from the same pass through the upstream.
    timed = comparison.runs.dropna(subset="cost").groupby("upstream")["cost"]
    longest = {
        name: max(own, key=lambda cost: (cost["audio_seconds"], -cost["seconds"])) for name, own in timed
    }
    upstream_of = comparison.runs.groupby("system")["upstream"].first()
    rows = [
        (
            system,
            ua,
            3600 * cost["seconds"] / cost["audio_seconds"],
            cost["audio_seconds"] / 3600,
            cost["hardware"],
        )
        for system, ua in comparison.ranked["mean"].items()
        if (cost := longest.get(upstream_of[system]))
    ]
    if not rows:
        return "The extraction of these features was not timed."
    table = pd.DataFrame(rows, columns=list(COST_COLUMNS))
    caption = "Extraction on {}. Orange marks the systems that no faster one beats."
    upstreams = upstream_of[table["system"]].unique()
    return {
        "lone": upstreams[0] if len(upstreams) == 1 else None,
        "charts": [
            Chart(f"cost-{number}", caption.format(hardware), partial(_draw_cost, timed, hardware))
            for number, (hardware, timed) in enumerate(table.groupby("hardware"), 1)
            if len(upstreams) > 1
        ],
        "table": Table.of(
            "cost", "Mean UA over the corpora, and the time to extract features.", table, COST_COLUMNS
        ),
        "absent": comparison.ordered.index.drop(table["system"]),
    }


def _draw_cost(timed: pd.DataFrame, hardware: str, canvas: Figure, fit: Fit) -> None:
    """Plot the points, with their names in a column at the side so that none can overlap."""
    timed = timed.sort_values(["seconds_per_hour", "ua"], ascending=[True, False])
    timed = timed.assign(unbeaten=timed["ua"] == timed["ua"].cummax()).sort_values("ua", kind="stable")
    labels = [
        fit(f"{row.system} ({row.ua:.1f} in {row.seconds_per_hour:,.1f} s)", 1.2 * NAME_WIDTH)
        for row in timed.itertuples()
    ]
    step, seconds = pitch(labels), timed["seconds_per_hour"]
    height = max(LEAST_HEIGHT, step * (len(labels) + 0.5))
    axes = axes_at(canvas, WIDTH, height)
    margin = max(1, 0.08 * (timed["ua"].max() - timed["ua"].min()))
    low, high = timed["ua"].min() - margin, timed["ua"].max() + margin
    left, right = seconds.min() / 2, seconds.max() * 2
    axes.set(xscale="log", xlim=(left, right), ylim=(low, high), ylabel="Mean UA")
    axes.set_xlabel(fit(f"Seconds per hour of audio, on {hardware}", WIDTH))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if right / left < 2000 else (1,)))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.xaxis.set_minor_locator(NullLocator())
    colours = [ORANGE if unbeaten else BLUE for unbeaten in timed["unbeaten"]]
    axes.scatter(seconds, timed["ua"], s=26, c=colours, zorder=3)
    places = _spread_out(list(timed["ua"]), step * (high - low) / height, high)
    elbow = right * (right / left) ** 0.06
    for label, cost, ua, place, colour in zip(labels, seconds, timed["ua"], places, colours, strict=True):
        axes.plot([cost, right, elbow], [ua, ua, place], color=FAINT, linewidth=0.8, clip_on=False)
        axes.text(
            elbow * (right / left) ** 0.01,
            place,
            label,
            va="center",
            color=colour if colour == ORANGE else None,
        )


def _spread_out(places: list[float], distance: float, highest: float) -> list[float]:
    """Move sorted positions until they are `distance` apart and below `highest`."""
    for index in range(1, len(places)):
        places[index] = max(places[index], places[index - 1] + distance)
    return [
        min(place, highest - distance * (len(places) - index - 0.5)) for index, place in enumerate(places)
    ]
