"""The pieces that charts share. Lengths are in inches."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analysis.report.drawing import BLUE
from analysis.report.exhibits import Fit

LINE = 0.165
NAME_WIDTH = 3.0
MOST_VECTOR_CELLS = 1000
BLUES = LinearSegmentedColormap.from_list("blues", ["#f6f9fc", BLUE, "#0d3a61"])


def axes_at(figure: Figure, width: float, height: float, left: float = 0, bottom: float = 0) -> Axes:
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


def pitch(labels: Iterable[str], gap: float = 0.07) -> float:
    """The distance at which these labels, one below the other, do not touch."""
    return gap + LINE * max(label.count("\n") + 1 for label in labels)


def name_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Rows are at 0, 1, 2, … from the top. Plain text is many times faster to draw than ticks."""
    axes.set(ylim=(len(labels) - 0.5, -0.5), yticks=[])
    for row, label in enumerate(labels):
        axes.annotate(
            label, (0, row), (-6, 0), axes.get_yaxis_transform(), "offset points", ha="right", va="center"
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
    """`cell` is the least width and height. Column names stand `upright` or turned. `scale` names a key."""
    large = shades.size > MOST_VECTOR_CELLS
    room = 3 * NAME_WIDTH if large else NAME_WIDTH  # One broken name would double every cell.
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
