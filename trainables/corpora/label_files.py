"""The label files that corpora come with. Every cell stays text, and a faulty line is named."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from trainables.errors import InputError, refuse

NUMBER = r"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"


def one_of(codes: Iterable[str]) -> str:
    return f"(?:{'|'.join(codes)})"


def read_lines(file: Path, start: str, pattern: str) -> list[re.Match[str]]:
    """The lines that begin with `start`, each of which must match `pattern`."""
    # The other lines hold raters' free text, in no one encoding.
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    matches = {n: re.match(pattern, line) for n, line in enumerate(lines, 1) if line.startswith(start)}
    refuse(
        f"{file}: label lines are not understood",
        [f"line {n}: {lines[n - 1]:.80}" for n, match in matches.items() if not match],
    )
    return [match for match in matches.values() if match]


def read_columns(file: Path, patterns: Mapping[str, str]) -> list[tuple[str, ...]]:
    """A CSV's rows, cut to the columns named. Each cell must match its column's pattern."""
    try:
        table = pd.read_csv(file, dtype=str, keep_default_na=False, index_col=False)
    except ValueError as error:
        raise InputError(f"{file}: not readable as a UTF-8 table ({str(error).strip()})") from None
    refuse(f"{file}: columns are missing", [name for name in patterns if name not in table])
    cells = {name: table[name].str.strip() for name in patterns}
    refuse(
        f"{file}: cells are not understood",
        [
            f"row {n + 2}: {name} is '{cell:.80}'"
            for name, pattern in patterns.items()
            for n, cell in cells[name][~cells[name].str.fullmatch(pattern)].items()
        ],
    )
    return list(zip(*(column.tolist() for column in cells.values()), strict=True))
