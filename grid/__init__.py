"""What runs, and where. `grid.run` is the Python form of `sergrid run`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from trainables.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["InputError", "run"]


def run(
    study: str | PathLike[str] | Mapping[str, Any],
    out: str | PathLike[str] | None = None,
    *,
    overrides: Sequence[str] = (),
    tasks: Sequence[str] | None = None,
    upstreams: Sequence[str] | None = None,
    methods: Sequence[str] | None = None,
    address: str | None = None,
) -> "pd.DataFrame":
    """Run, resume or extend a study, write its outputs, and return the table of `results.csv`.

    `study` is a file, a ready study's name, or a mapping with a file's keys. Each override is
    `KEY=VALUE`. `tasks`, `upstreams` and `methods` narrow the study to the entries named.
    Bad input raises `InputError`; a failed run is a row whose `status` is "failed".
    """
    # Imports take seconds: `sergrid --help` waits for neither of these, and a typo only for the first.
    from grid.study_file import load_study

    loaded = load_study(study, overrides, tasks=tasks, upstreams=upstreams, methods=methods)
    from grid.driver import run_study

    return run_study(loaded, out, address)
