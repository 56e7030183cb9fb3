"""CSV files: a user's table of scores in, and tables that are safe in a spreadsheet out."""

import csv
import math
from pathlib import Path

import pandas as pd

from analysis.errors import SourceError

MISSING = {"", "-", "–", "na", "n/a", "nan"}
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell

    safe = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        safe[name] = table[name].map(as_text)
    safe.to_csv(path, index=False)


def read_scores(path: Path) -> pd.DataFrame:
    """A row per system, named in the first column, and a column per corpus."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        # Commas may be decimal ones, so they separate only where nothing else does on most lines.
        delimiter = next((d for d in "\t;" if 2 * sum(d in line for line in lines) > len(lines)), ",")
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except (OSError, UnicodeError, csv.Error) as error:
        raise SourceError(f"{path}: not readable as a UTF-8 table ({error})") from None
    filled = [(n, [cell.strip() for cell in row]) for n, row in enumerate(rows, 1) if "".join(row).strip()]
    while filled and not any(filled[0][1][1:]):  # A title above the header.
        del filled[0]
    if len(filled) < 2:
        raise SourceError(f"{path}: expected a header, then a row per system with a score per corpus")
    corpora = filled[0][1][1:]
    while not corpora[-1]:
        corpora.pop()
    if "" in corpora or len(set(corpora)) < len(corpora):
        raise SourceError(f"{path}, row {filled[0][0]}: each column needs a name of its own")
    scores = {}
    for number, (system, *cells) in filled[1:]:
        place = f"{path}, row {number}"
        if not system or system in scores:
            raise SourceError(f"{place}: each system needs a name of its own, not '{system}'")
        if any(cells[len(corpora) :]):
            raise SourceError(f"{place}: more cells than the header has")
        scores[system] = {corpus: _score(cell, place) for corpus, cell in zip(corpora, cells, strict=False)}
    return pd.DataFrame(scores.values(), index=list(scores), columns=corpora)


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
