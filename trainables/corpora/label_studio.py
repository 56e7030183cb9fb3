"""Label Studio's exports: its nested tasks, and the labelled regions that it puts in one cell."""

import json
from contextlib import suppress
from typing import Any

type Span = tuple[float, float]


def flattened(task: dict[str, Any]) -> list[dict[str, Any]]:
    """A record for each annotation of a task, as in the short export. Any other record stays as it is."""
    if not {"data", "annotations"} <= task.keys():
        return [task]
    records = []
    for annotation in task["annotations"]:
        if not annotation.get("was_cancelled"):
            records.append(record := dict(task["data"]))
            for result in annotation["result"]:
                name, value = result.get("from_name"), result.get("value", {})
                if "labels" in value:
                    record.setdefault(name, []).append(value)
                elif "choices" in value and "start" not in value:
                    record[name] = value["choices"]
    return records or [task["data"]]


def regions(cell: str, span: Span | None = None) -> list[tuple[str, Span | None]]:
    """Each label in a cell with its span: those of the regions that it lists, or else the cell itself."""
    if cell.startswith("[{"):
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            return [
                (" and ".join(each["labels"]), (round(each["start"], 6), round(each["end"], 6)))
                for each in json.loads(cell)
            ]
    return [(cell, span)]
