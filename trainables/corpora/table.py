"""A user's own table: columns `path`, `label` and `speaker`, with paths relative to the table."""

import csv
from pathlib import Path

import pandas as pd

from trainables.audio import Sound
from trainables.corpora.clips import Clip, Found
from trainables.errors import InputError, refuse

COLUMNS = ["path", "label", "speaker"]


def _columns(path: Path) -> pd.DataFrame:
    """Trimmed text cells under lower-case names, indexed by row number. Ids such as 007 and NA stay text."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        lines = text.splitlines(keepends=True)
        # The header is the first line that names `path`, so a title above it does no harm.
        start = next((n for n, line in enumerate(lines) if "path" in _names(line)), None)
        if start is None:
            raise InputError(f"{path}: no header with a column named 'path'")
        # Strict, or an unclosed quote would swallow the rows after it.
        rows = list(
            csv.reader(lines[start:], delimiter=_delimiter(lines[start]), skipinitialspace=True, strict=True)
        )
    except csv.Error as error:
        raise InputError(f"{path}: a quoted cell is not closed properly ({error})") from None
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: not readable as a UTF-8 table ({error})") from None
    names = _names(lines[start])
    refuse(f"{path}: columns appear twice", sorted({n for n in names if n and names.count(n) > 1}))
    cells = {n: [cell.strip() for cell in row] for n, row in enumerate(rows[1:], start + 2)}
    refuse(
        f"{path}: rows have more cells than the header",
        [f"row {n}" for n, row in cells.items() if any(row[len(names) :])],
    )
    filled = {n: dict(zip(names, row, strict=False)) for n, row in cells.items() if any(row)}
    return pd.DataFrame(filled.values(), index=list(filled), columns=COLUMNS, dtype=str).fillna("")


def _delimiter(header: str) -> str:
    return max(",;\t", key=header.count)


def _names(line: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=_delimiter(line), skipinitialspace=True))
    return [cell.strip().lower() for cell in cells]


def read(path: Path) -> Found:
    """Your own table, with the columns path, label and speaker."""
    table = _columns(path)
    table["path"] = table["path"].str.replace("\\", "/")
    refuse(f"{path}: rows have no path", [f"row {n}" for n in table.index[table["path"] == ""]])
    repeats = table["path"][table["path"].duplicated()]
    refuse(f"{path}: files are listed twice", [f"row {n}: {name}" for n, name in repeats.items()])
    spellings = table["speaker"].groupby(table["speaker"].str.casefold()).unique()
    refuse(
        f"{path}: speakers differ only in letter case; spell one person alike, and two apart",
        [" and ".join(names) for names in spellings if len(names) > 1],
    )
    return [
        Clip(name, Sound(str(path.parent / name)), label, speaker)
        for name, label, speaker in table.itertuples(index=False)
    ]
