"""The sections on searches: their winners and their history."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analysis.report.charts import TRIAL_MARKS, legend_above, mark_trials, panels, share_scale, trial_keys
from analysis.report.drawing import BLUE
from analysis.report.exhibits import Chart, Column, Content, Fit, Table
from analysis.statistics.scores import Comparison
from analysis.statistics.searches import DERIVED, by_rank
from analysis.tables import figure, setting_text

MOST_OPEN_ROWS = 12
CRITERIA = {
    "agreement": "the UA that a trial would have on the target if the probabilities of auto were right",
    "validation": "the UA on held-out source speakers",
    "information": "the UA on held-out source speakers, plus how confident and varied the predictions on the"
    " target are, each at most 100",
    "oracle": "the test UA itself, which a target without labels does not have",
}
WINNER_COLUMNS: dict[str, Column] = {
    "task": "Task",
    "system": "System",
    "fold": ("Fold", str),
    "select": "Criterion",
    "trial": ("Trial", lambda number: figure(number, 0)),
    "objective": ("Objective", figure),
}
HINDSIGHT_COLUMNS: dict[str, Column] = {
    "hindsight_ua": ("Test UA", figure),
    "loss": ("Loss to the oracle", figure),
}
LOSS_COLUMNS: dict[str, Column] = {
    "system": "System",
    "select": "Criterion",
    "searches": ("Searches", str),
    "mean": ("Mean loss", figure),
    "largest": ("Largest", figure),
}
STATES = ["sound", "pruned", "collapsed", "failed"]
MOST_PANELS = 36


def winners_section(comparison: Comparison) -> Content:
    """Show the trial that each search chose, and what it lost by not seeing the test labels."""
    if not comparison.searches:
        return None
    rows = pd.DataFrame([search | {"values": _values(search)} for search in comparison.searches])
    judged = rows[rows["select"] != "oracle"].dropna(subset="loss")
    known = {key: each for key, each in HINDSIGHT_COLUMNS.items() if key in rows and rows[key].notna().any()}
    columns = WINNER_COLUMNS | known | {"values": "Values"}
    rows = rows.reindex(columns=list(columns)).astype({"trial": "Int64"})
    losses = judged.groupby(["system", "select"])["loss"].agg(searches="size", mean="mean", largest="max")
    return {
        "table": Table.of("winners", "The trial that each search chose.", rows, columns),
        "open": len(rows) <= MOST_OPEN_ROWS,
        "losses": Table.of(
            "selection-loss", "Loss to the oracle, in UA.", losses.reset_index(), LOSS_COLUMNS
        ),
        "judged": len(judged),
        "mean_loss": judged["loss"].mean(),
        "criteria": {name: words for name, words in CRITERIA.items() if name in set(rows["select"])},
    }


def _values(search: dict) -> str:
    if search["fell_back"]:
        return (
            "No winner: every unpruned trial diverged or collapsed. Final runs use the method's own values."
        )
    if search["trial"] is None:
        return "No winner, and no final run has finished."
    values = ", ".join(
        f"{name}={setting_text(value)}" for name, value in search["searched"].items() if name not in DERIVED
    )
    return values + ". Every trial put nearly the whole target in one class." * search["collapsed"]


def history_section(comparison: Comparison) -> Content:
    """Plot the objective of each search's whole runs by trial."""
    if comparison.trials is None or comparison.trials.empty:
        return None
    trials = comparison.trials
    counts = pd.crosstab(trials["system"], trials["state"]).reindex(columns=STATES, fill_value=0)
    columns: dict[str, Column] = {"system": "System", **{key: (TRIAL_MARKS[key][0], str) for key in STATES}}
    points = trials[["system", "task", "fold", "winner"]].assign(
        state=trials["state"].replace("pruned", "unscored"),
        x=trials["trial"].astype(int),
        score=trials["objective"].where(trials["state"] == "sound"),
    )
    systems = by_rank(points, comparison.ordered.index)
    most = max(1, MOST_PANELS // trials["task"].nunique())
    return {
        "chart": Chart(
            "search-history",
            "The objective of each whole run by trial. A line follows each search's best so far, and folds"
            " share a panel.",
            partial(_draw_history, systems[:most]),
        ),
        "undrawn": [name for name, _ in systems[most:]],
        "counts": Table.of("trials", "How many trials ended in each way.", counts.reset_index(), columns),
    }


def _draw_history(systems: list[tuple[str, pd.DataFrame]], canvas: Figure, fit: Fit) -> None:
    rows = {system: dict(list(own.groupby("task"))) for system, own in systems}
    grid = panels(canvas, fit, [(system, list(tasks)) for system, tasks in rows.items()], height=0.95)
    for tasks, line in zip(rows.values(), grid, strict=True):
        for own, axes in zip(tasks.values(), line, strict=True):
            _panel(own, axes)
        share_scale(line, pd.concat(tasks.values())["score"], room_below=0.25)
    legend_above(canvas, trial_keys(pd.concat(own for _, own in systems)))


def _panel(trials: pd.DataFrame, axes: Axes) -> None:
    for _, search in trials[trials["state"] == "sound"].groupby("fold"):
        axes.step(search["x"], search["score"].cummax(), where="post", color=BLUE, linewidth=0.7)
    mark_trials(axes, trials)
    margin = 0.5 + 0.04 * trials["x"].max()
    axes.set_xlim(-margin, trials["x"].max() + margin)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
