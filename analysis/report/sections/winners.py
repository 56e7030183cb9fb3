"""The trial that each search chose."""

import pandas as pd

from analysis.report.exhibits import Column, Content, Table
from analysis.scores import Comparison
from analysis.wording import figure

TITLE = "Search winners"
COLUMNS: dict[str, Column] = {
    "task": "Task",
    "system": "System",
    "fold": ("Fold", str),
    "trial": ("Trial", str),
    "objective": ("Objective", figure),
    "values": "Values",
}


def gather(comparison: Comparison) -> Content:
    if not comparison.winners:
        return None
    rows = pd.DataFrame([trial | {"values": _values(trial)} for trial in comparison.winners])[list(COLUMNS)]
    return {"table": Table.of("winners", "The trial that each search chose.", rows, COLUMNS)}


def _values(trial: dict) -> str:
    values = ", ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in trial["searched"].items()
    )
    return values + ". Every trial put nearly the whole target in one class." * trial["collapsed"]
