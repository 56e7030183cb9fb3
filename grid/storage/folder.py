"""A study's folder: its layout, its format, and one driver at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from trainables.errors import InputError, raise_if_any
from trainables.files import atomic
from trainables.results import ResultStore

FORMAT = 4
# Keys of a study, each with the value that keeps the earlier behaviour, and the format that brought it.
LATER_KEYS = (("whole_clips", True, 2), ("detect_speech", False, 4))
MARKER = "sergrid.json"
PROVENANCE = "provenance.json"  # Marks a folder as an export, as MARKER does a study's.
STUDY = "study.yaml"
STUDY_ID = "tracking.json"  # Not in the database, which can be rebuilt.
DROPPED = "dropped.csv"
FAILURES = "failures"
OUTPUTS = (
    STUDY,
    "results.csv",
    "predictions.parquet",
    "trials.csv",
    "mlflow.db",
    "report",
    "embedding-map.parquet",
    DROPPED,
)


def require_known_format(marker: bytes, place: object) -> None:
    try:
        newer = json.loads(marker)["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise InputError(f'{place}/{MARKER} is damaged; it should read {{"format": {FORMAT}}}') from None
    if newer:
        raise InputError(f"{place} was written by a newer sergrid; upgrade to open it")


def stored_format(folder: Path) -> int:
    """Return the format of a study's folder or an export. For any other folder, it is the current one."""
    for name in (MARKER, PROVENANCE):
        with suppress(OSError, ValueError, KeyError, TypeError):
            return int(json.loads((folder / name).read_bytes())["format"])
    return FORMAT


def stored_defaults(folder: Path) -> dict[str, bool]:
    """Return the keys that did not exist in a folder's format, with the values that its study ran under."""
    version = stored_format(folder)
    return {key: value for key, value, since in LATER_KEYS if version < since}


def stored_recipe(folder: Path) -> str | None:
    """Return the recipe that fills in the settings which a folder's methods lack, as they did not exist."""
    return "paper" if stored_format(folder) <= 2 else None


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    @property
    def results(self) -> ResultStore:
        return ResultStore(self.path / "runs")

    @property
    def journals(self) -> Path:
        return self.path / "searches"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def traceback(self, name: str) -> Path:
        return self.path / FAILURES / f"{name}.txt"

    def save_traceback(self, name: str, text: str) -> Path | None:
        """Write a traceback, and return its file. None if there is no traceback, or no room for it."""
        if text:
            with suppress(OSError), atomic(self.traceback(name)) as scratch:
                scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
        return self.traceback(name) if self.traceback(name).exists() else None

    def clear_tracebacks(self) -> None:
        """Remove the last command's tracebacks, as its failed runs are tried again."""
        for file in (self.path / FAILURES).glob("*.txt"):
            if re.fullmatch("[0-9a-f]{32}|extraction", file.stem):
                file.unlink()

    def require_readable(self) -> None:
        if not (self.path / MARKER).is_file():
            raise InputError(f"{self.path} is not a study's folder: it has no {MARKER}")
        require_known_format((self.path / MARKER).read_bytes(), self.path)

    def mark(self) -> None:
        """Mark the folder as a study's, in the current format."""
        with atomic(self.path / MARKER) as scratch:
            scratch.write_text(json.dumps({"format": FORMAT}))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder for this driver. Refuse one in which a study would overwrite other files."""
        marker = self.path / MARKER
        if not marker.exists():
            raise_if_any(
                f"{self.path} has files that a study would overwrite; choose another --out",
                [name for name in OUTPUTS if (self.path / name).exists()],
            )
            self.mark()
        require_known_format(marker.read_bytes(), self.path)
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another sergrid is running in {self.path}") from None
        try:
            yield
        finally:
            lock.release()
