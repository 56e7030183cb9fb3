"""CSV files: a user's table of scores in, and tables that are safe in a spreadsheet out."""

import csv
import math
from pathlib import Path

import pandas as pd

from analysis.errors import SourceError

MISSING = {"", "-", "–", "na", "n/a", "nan"}
SUMMARIES = {"total", "sum", "mean", "average", "avg", "median", "rank"}
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_text(table: pd.DataFrame) -> str:
    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell

    safe = table.set_axis(range(table.shape[1]), axis="columns")  # A user's name may repeat a column's.
    for number in safe.select_dtypes(exclude=["number", "bool"]):
        safe[number] = safe[number].map(as_text)
    return safe.to_csv(index=False, header=list(map(as_text, table.columns)), lineterminator="\n")


def read_scores(path: Path) -> pd.DataFrame:
    """A row per system, named under `system` or else in the first column, and a column per corpus."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        # Commas may be decimal ones, so they separate only where nothing else does on most lines.
        delimiter = next((d for d in "\t;" if 2 * sum(d in line for line in lines) > len(lines)), ",")
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise SourceError(f"{path}: a quoted cell is not closed properly ({error})") from None
    except (OSError, UnicodeError) as error:
        raise SourceError(f"{path}: not readable as a UTF-8 table ({error})") from None
    filled = [(n, [cell.strip() for cell in row]) for n, row in enumerate(rows, 1) if "".join(row).strip()]
    while filled and not any(filled[0][1][1:]):  # A title above the header.
        del filled[0]
    if len(filled) < 2:
        raise SourceError(f"{path}: expected a header, then a row per system with a score per corpus")
    (top, header), *body = filled
    while not header[-1]:
        header.pop()
    key = next((n for n, name in enumerate(header) if name.lower() == "system"), 0)
    corpora = {name: n for n, name in enumerate(header) if n != key}
    if "" in corpora or len(corpora) < len(header) - 1:
        raise SourceError(f"{path}, row {top}: each column needs a name of its own")
    scores = {}
    for number, row in body:
        place, cells = f"{path}, row {number}", row + [""] * len(header)
        if not cells[key] or cells[key] in scores:
            raise SourceError(f"{place}: each system needs a name of its own, not '{cells[key]}'")
        if any(cells[len(header) :]):
            raise SourceError(f"{place}: more cells than the header has")
        scores[cells[key]] = [_score(cells[n], f"{place}, column {name}") for name, n in corpora.items()]
    for name in [*corpora, *scores]:
        if name.lower().rstrip(".:") in SUMMARIES:
            raise SourceError(f"{path}: '{name}' sums up the others, so it would skew the ranks; remove it")
    return pd.DataFrame(scores.values(), index=list(scores), columns=list(corpora))


def _score(cell: str, place: str) -> float:
    if cell.lower() in MISSING:
        return math.nan
    try:
        score = float(cell.removesuffix("%").replace(",", "."))
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise SourceError(f"{place}: '{cell}' is not a score")
    return score
