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
    address: str | None = None,
) -> "pd.DataFrame":
    """Run, resume or extend a study, write its outputs, and return the table of `results.csv`.

    `study` is a file, a ready study's name, or a mapping with a file's keys. Each override is
    `KEY=VALUE`. Bad input raises `InputError`; a failed run is a row whose `status` is "failed".
    """
    from grid.driver import run_study  # Here, so that `sergrid --help` imports nothing heavy.
    from grid.study_file import load_study

    return run_study(load_study(study, overrides), out, address)
