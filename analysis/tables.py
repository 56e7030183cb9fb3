"""Formatting tables, numbers and lists as text."""

from collections.abc import Iterable

import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def figure(value: float, digits: int = 1) -> str:
    return "–" if pd.isna(value) else f"{value:.{digits}f}"


def signed(value: float) -> str:
    return "–" if pd.isna(value) else f"{value:+z.1f}"


def p_value(p: float) -> str:
    return "< 1e-99" if p < 1e-99 else f"{p:.3g}"


def setting_text(value: object) -> str:
    """Return a setting's value as a study file has it. A number is rounded to three figures, unless text."""
    if isinstance(value, float):
        return f"{float(f'{value:.3g}'):g}"
    return {"True": "true", "False": "false", "None": "null"}.get(str(value), str(value))


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def listing(names: Iterable[str], most: int = 5) -> str:
    """Join names as "a, b and c". A longer list than `most` ends in "and 3 more"."""
    words = list(names)
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join([", ".join(words[:-1]), words[-1]] if len(words) > 1 else words)


def csv_text(table: pd.DataFrame, header: bool = True) -> str:
    """Return a table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell

    safe = table.set_axis(range(table.shape[1]), axis="columns")  # A user's name may repeat a column's.
    for number in safe.select_dtypes(exclude=["number", "bool"]):
        safe[number] = pd.Series(map(as_text, safe[number]), safe.index, dtype=object)
    return safe.to_csv(index=False, header=header and list(map(as_text, table.columns)), lineterminator="\n")
