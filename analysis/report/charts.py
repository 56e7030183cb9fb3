"""Drawing helpers that several charts share. Lengths are in inches."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from analysis.report.drawing import BLUE, FAINT, GREY, INK, ORANGE
from analysis.report.exhibits import Fit
from analysis.tables import setting_text

LINE = 0.165
NAME_WIDTH = 3.0
MOST_VECTOR_CELLS = 1000
ALL_PANELS_WIDTH, WIDEST_PANEL = 8.8, 4.0
MOST_NUMBERED_LABELS = 12
CONFUSION_CELL = (0.6, 0.4)
BLUES = LinearSegmentedColormap.from_list("blues", ["#f6f9fc", BLUE, "#0d3a61"])
TICK_PITCH = 0.42
PALE = "#a3adba"
TRIAL_MARKS: dict[str, tuple[str, dict]] = {
    "sound": ("Ran in full", {"marker": "o", "markersize": 2.8, "color": BLUE}),
    "pruned": ("Pruned", {"marker": "o", "markersize": 2.4, "color": PALE}),
    "unscored": ("Pruned, so no score", {"marker": "|", "markersize": 6, "color": PALE}),
    "collapsed": ("Collapsed", {"marker": "v", "markersize": 3.5, "color": ORANGE}),
    "failed": ("Failed", {"marker": "x", "markersize": 3.5, "color": INK}),
    "winner": ("Winner", {"marker": "o", "markersize": 7, "color": ORANGE, "fillstyle": "none"}),
}
FLOOR = 0.05  # Trials without a score are drawn at this fraction of a panel's height.
MOST_VECTOR_TRIALS = 150


def axes_at(figure: Figure, width: float, height: float, left: float = 0, bottom: float = 0) -> Axes:
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


def pitch(labels: Iterable[str], gap: float = 0.07) -> float:
    """Return the row height at which these labels do not touch."""
    return gap + LINE * max(label.count("\n") + 1 for label in labels)


def name_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Label the rows 0, 1, 2, … from the top. It uses plain text, which draws much faster than ticks."""
    axes.set(ylim=(len(labels) - 0.5, -0.5), yticks=[])
    for row, label in enumerate(labels):
        axes.annotate(
            label, (0, row), (-6, 0), axes.get_yaxis_transform(), "offset points", ha="right", va="center"
        )


def _wrapped(count: int, most_across: int, gap: float) -> tuple[int, float]:
    """Return the number of panels in each line, and their width."""
    across = -(-count // -(-count // most_across))
    return across, min(WIDEST_PANEL, ALL_PANELS_WIDTH / across) - gap


def panels(
    figure: Figure, fit: Fit, rows: Sequence[tuple[str, Sequence[str]]], height: float, below: float = 0.35
) -> list[list[Axes]]:
    """Create a grid of axes. Each row is a name and its panels' titles, and a long row wraps."""
    across, width = _wrapped(max(len(titles) for _, titles in rows), most_across=6, gap=0.2)
    grid, top = [], 0.0
    for name, titles in rows:
        label, fitted, row = fit(name, 1.3), [fit(title, width) for title in titles], []
        for number, title in enumerate(fitted):
            if (column := number % across) == 0:
                top -= pitch(fitted) + max(height, pitch([label])) + (below if top else 0.05)
            axes = axes_at(figure, width, height, column * (width + 0.2), top)
            axes.set_title(title, y=1, pad=4)
            axes.tick_params(labelsize=8, length=2, left=column == 0, labelleft=column == 0)
            if column == 0:
                axes.annotate(
                    label, (0, 0.5), (-30, 0), "axes fraction", "offset points", ha="right", va="center"
                )
            row.append(axes)
        grid.append(row)
    return grid


def share_scale(line: Sequence[Axes], scores: pd.Series, room_below: float = 0.1) -> None:
    """Give a row of panels the same vertical scale."""
    low, high = scores.agg(["min", "max"]).fillna(0)
    reach = max(1, high - low)
    low, high = low - room_below * reach, high + 0.12 * reach
    ticks = [
        tick for tick in MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high) if low <= tick <= high
    ]
    for axes in line:
        axes.set(ylim=(low, high), yticks=ticks if scores.notna().any() else [])
        axes.grid(axis="y")


def value_axis(axes: Axes, values: pd.Series, low: float, high: float, log: bool) -> pd.Series:
    """Label a setting's range along the bottom, and return each value's position."""
    ends = np.log10([low, high]) if log else np.array([low, high])
    most = max(2, int(axes.bbox.width / axes.figure.dpi / TICK_PITCH))
    places = np.arange(np.ceil(ends[0]), np.floor(ends[1]) + 1) if log else ends
    places = places[:: -(-len(places) // most)] if len(places) > 1 else ends
    axes.set_xticks(places, [setting_text(float(value)) for value in (10**places if log else places)])
    margin = 0.12 * np.ptp(ends)
    axes.set_xlim(ends[0] - margin, ends[1] + margin)
    return np.log10(values) if log else values


def mark_trials(axes: Axes, trials: pd.DataFrame) -> None:
    """Plot trials at their `x` and `score`, marked by `state`. Those with no score are at the bottom."""
    shared: dict = {"linestyle": "", "zorder": 1.5, "rasterized": len(trials) > MOST_VECTOR_TRIALS}
    for state, own in [*trials.groupby("state"), ("winner", trials[trials["winner"]])]:
        scored, style = own["score"].notna(), TRIAL_MARKS[state][1] | shared
        if scored.any():
            axes.plot(own["x"], own["score"], **style)
        if not scored.all():
            lacking = own["x"][~scored]
            axes.plot(lacking, [FLOOR] * len(lacking), transform=axes.get_xaxis_transform(), **style)


def trial_keys(trials: pd.DataFrame) -> list[tuple[str, Artist]]:
    """Return the legend's entries for these trials."""
    seen = {*trials["state"], *["winner"] * int(trials["winner"].any())}
    return [
        (name, Line2D([], [], linestyle="", **style))
        for key, (name, style) in TRIAL_MARKS.items()
        if key in seen
    ]


def legend_above(figure: Figure, keys: Sequence[tuple[str, Artist]]) -> None:
    """Put a legend above the axes from `panels`."""
    figure.legend(
        [mark for _, mark in keys],
        [name for name, _ in keys],
        loc="lower left",
        bbox_to_anchor=(0, 0),
        ncols=6,
        frameon=False,
        borderaxespad=0,
        handletextpad=0.3,
        columnspacing=1.4,
    )


def interval_panels(
    rows: Sequence[tuple[str, str, pd.DataFrame]], systems: list[str], figure: Figure, fit: Fit
) -> None:
    """Plot intervals. Each row is a title, an axis label and a table of `value`, `low`, `high`, `marked`."""
    across, width = _wrapped(len(rows), most_across=5, gap=0.3)
    labels = [fit(system, NAME_WIDTH) for system in systems]
    titles = [fit(title, width) for title, _, _ in rows]
    height = pitch(labels) * len(labels)
    for number, (title, (_, axis, panel)) in enumerate(zip(titles, rows, strict=True)):
        line, column = divmod(number, across)
        axes = axes_at(figure, width, height, column * (width + 0.3), -line * (height + pitch(titles) + 0.65))
        name_rows(axes, labels if column == 0 else [""] * len(labels))
        places = [systems.index(system) for system in panel.index]
        colours = [ORANGE if marked else BLUE for marked in panel["marked"]]
        axes.hlines(range(len(labels)), 0, 1, FAINT, linewidth=0.4, transform=axes.get_yaxis_transform())
        axes.hlines(places, panel["low"], panel["high"], colours, linewidth=7, alpha=0.35)
        axes.scatter(
            panel["value"], places, s=60, c=colours, marker="|", linewidth=1.4, clip_on=False, zorder=3
        )
        axes.set_title(title, y=1)
        axes.set_xlabel(axis)
        axes.xaxis.set_major_locator(MaxNLocator(max(4, int(2 * width)), steps=[1, 2, 5, 10]))
        axes.grid(axis="x")
        axes.spines["left"].set_visible(False)


def gain_panels(gains: list[tuple[str, pd.DataFrame]], systems: list[str], figure: Figure, fit: Fit) -> None:
    """Plot titled tables of `system`, `gain`, `low` and `high` on one scale, and mark the losses."""
    rows = [
        (title, "Gain in UA", own.assign(value=own["gain"], marked=own["gain"] < 0).set_index("system"))
        for title, own in gains
    ]
    interval_panels(rows, systems, figure, fit)
    ends = pd.concat(own[["gain", "low", "high"]] for _, own in gains)
    low, high = min(0, ends.min(axis=None)), max(0, ends.max(axis=None))
    margin = max(0.5, 0.04 * (high - low))
    for axes in figure.axes:
        axes.set_xlim(low - margin, high + margin)
        axes.axvline(0, color=INK, linewidth=0.7)


def confusion_matrices(matrices: Mapping[str, pd.DataFrame], figure: Figure, fit: Fit) -> None:
    """Draw matrices that have the same rows and columns side by side, under their titles."""
    first = next(iter(matrices.values()))
    gap = pd.DataFrame({"": np.nan}, index=first.index)
    joined = pd.concat([part for each in matrices.values() for part in (gap, each)][1:], axis="columns")
    texts = joined.map(lambda percent: "" if pd.isna(percent) else f"{percent:.0f}")
    upright = all("\n" not in fit(label, CONFUSION_CELL[0] - 0.08) for label in first.columns)
    heat_map(figure, fit, joined, texts, CONFUSION_CELL, limits=(0, 100), upright=upright)
    axes, columns = figure.axes[0], first.shape[1]
    for number, title in enumerate(matrices):
        middle = number * (columns + 1) + (columns - 1) / 2
        axes.annotate(
            title, (middle, 1), (0, 6), axes.get_xaxis_transform(), "offset points", ha="center", color=GREY
        )


def heat_map(
    figure: Figure,
    fit: Fit,
    shades: pd.DataFrame,
    texts: pd.DataFrame | None,
    cell: tuple[float, float],
    colours: Colormap = BLUES,
    limits: tuple[float, float] = (0, 1),
    upright: bool = True,
    scale: str = "",
) -> None:
    """Draw a heat map. `cell` is the smallest cell size, and `scale` is the colour bar's label, if any."""
    large = shades.size > MOST_VECTOR_CELLS
    room = 3 * NAME_WIDTH if large else NAME_WIDTH  # One wrapped name would double every cell.
    rows = [fit(name, room) for name in shades.index]
    columns = [fit(name, cell[0] - 0.08 if upright else room) for name in shades.columns]
    width = cell[0] if upright else max(cell[0], pitch(columns, gap=0))
    figure.set_size_inches(width * len(columns), max(cell[1], pitch(rows, gap=0.01)) * len(rows))
    axes = axes_at(figure, *figure.get_size_inches())
    mesh = axes.pcolormesh(
        np.arange(len(columns) + 1) - 0.5,
        np.arange(len(rows) + 1) - 0.5,
        shades.to_numpy(float),
        cmap=colours,
        clim=limits,
        edgecolors="none" if large else "white",
        linewidth=0.8,
        rasterized=large,
    )
    axes.set(xticks=[], frame_on=False)
    name_rows(axes, rows)
    for column, label in enumerate(columns):
        text = axes.annotate(label, (column, 0), (0, -5), axes.get_xaxis_transform(), "offset points")
        text.set(ha="center", va="top", rotation=0 if upright else 90)
    if texts is not None:
        for (row, column), text in np.ndenumerate(texts.to_numpy()):
            dark = mesh.to_rgba(shades.iat[row, column])[1] < 0.56 and pd.notna(shades.iat[row, column])
            axes.text(
                column, row, text, ha="center", va="center", color="white" if dark else None, in_layout=False
            )
    if scale:
        key = axes_at(figure, 2.4, 0.1, bottom=figure.get_figheight() + 0.15)
        figure.colorbar(
            mesh,
            key,
            orientation="horizontal",
            ticklocation="top",
            label=scale,
            ticks=MaxNLocator(5, steps=[1, 2, 5, 10]),
        )
