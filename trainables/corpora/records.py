"""Tables that are stored as records, in JSON Lines, JSON or Parquet, to rows of text under a header."""

import datetime
import json
import math
from pathlib import Path
from typing import Any

from trainables.corpora import json_lines, label_studio
from trainables.errors import InputError, first_line

SUFFIXES = (*json_lines.SUFFIXES, ".json", ".parquet")


def cell_text(cell: Any) -> str:
    match cell:
        case None | bytes():
            return ""
        case float() if cell.is_integer():  # Excel has no other kind of number, nor has a column with gaps.
            return f"{cell:.0f}"
        case float() if math.isnan(cell):
            return ""
        case datetime.timedelta():
            return str(cell.total_seconds())
        case {"path": path}:  # Hugging Face's audio.
            return cell_text(path)
        case [str() as only]:
            return only
        case list() | dict():
            return json.dumps(cell, ensure_ascii=False, default=str)
    return str(cell)


def read_rows(path: Path) -> list[list[str]]:
    """The header has every key that any record has."""
    records = _records(path)
    header = list(dict.fromkeys(key for record in records for key in record))
    return [header, *([cell_text(record.get(key)) for key in header] for record in records)]


def _records(path: Path) -> list[dict[str, Any]]:
    if path.name.lower().endswith(json_lines.SUFFIXES):
        return json_lines.read_records(path, lambda _, record: [dict(record.items())])
    import pyarrow.parquet

    try:
        if path.suffix.lower() == ".parquet":
            with path.open("rb") as file:
                return pyarrow.parquet.read_table(file).to_pylist()
        content = json.loads(path.read_bytes())
        listed = isinstance(content, list) and all(isinstance(record, dict) for record in content)
        return [flat for record in content for flat in label_studio.flattened(record)] if listed else []
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
        pyarrow.ArrowException,
    ) as error:
        raise InputError(f"{path}: not readable as a table ({first_line(error)})") from None
