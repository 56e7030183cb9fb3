"""Precomputed embeddings: read a table with a vector per clip, and match its rows to a task's clips."""

import hashlib
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from grid.config.task import TaskSpec
from grid.planning.tasks import Task
from trainables.corpora import Corpus
from trainables.corpora.readers.table import Column
from trainables.corpora.sheets import casefolded, naming, number, read_table
from trainables.errors import InputError, first_line, raise_if_any
from trainables.files import DIGEST_LENGTH
from trainables.upstreams.base import EMBEDDINGS, Upstream

PATH = "path"
ROW_NUMBERS = re.compile(r"(unnamed: \d+)?")  # The column in which pandas writes its index to a CSV file.
# Numeric labels or speakers would pass for features, and a method would then be scored on what it was told.
NOT_FEATURES = {*get_args(Column), "emotion", "class", "target"} - {PATH}

type Vectors = dict[str, np.ndarray]  # By the digest of a clip's audio.


class EmbeddingTable:
    """A table with the column `path`, in which every other column is one dimension of the vectors."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"embeddings: {path} does not exist, or is not a file")
        self._path = path
        self._real_folder = cache(os.path.realpath)
        cells = _read_parquet(path) if path.suffix.lower() == ".parquet" else _read_text(path)
        names, self._vectors = _split(path, cells)
        self._row_of_name = {_normalised(name): row for row, name in enumerate(names)}
        self._row_of_file: dict[str, int] = {}
        conflicts = []
        for row, name in enumerate(names):
            first = self._row_of_file.setdefault(self._file(path.parent / _normalised(name)), row)
            if not np.array_equal(self._vectors[first], self._vectors[row]):
                conflicts.append(f"{name!r:.200}, in rows {cells.index[first]} and {cells.index[row]}")
        raise_if_any(f"{path}: clips appear twice, with different numbers", conflicts)

    def for_task(self, task: Task, spec: TaskSpec, corpora: Mapping[str, Corpus]) -> tuple[Upstream, Vectors]:
        """Return the vectors of a task's clips, and an upstream whose key hashes just those.

        So the key follows the numbers and the audio that they belong to. The table's format, its order and
        its rows for other tasks change no run.
        """
        if spec.degraded:
            raise InputError(
                "`noise` and `shorten_to` change the audio, so precomputed `embeddings` do not fit"
            )
        needed = frozenset().union(*(fold.problem.clips for fold in task.folds))
        clips = pd.concat(corpora[name].clips for name in dict.fromkeys([*task.sources, task.target]))
        clips = clips.assign(file=[self._file(Path(str(sound))) for sound in clips["sound"]])
        # Pauses cannot be cut out of a vector, so such a clip has that of the whole.
        clips = clips.assign(digest=[task.folds[0].renamed.get(each, each) for each in clips["digest"]])
        files_named = clips.groupby("clip")["file"].nunique().to_dict()
        vectors: Vectors = {}
        faults: dict[str, dict[str, str]] = defaultdict(dict)  # By kind, the clips' names by digest.
        # Copies of one recording share a digest. Sorting makes the choice among their rows repeatable.
        for clip in clips[clips["digest"].isin(needed)].sort_values(["clip", "file"]).itertuples():
            row = self._row_of_file.get(clip.file)
            if row is None and (row := self._row_of_name.get(_normalised(clip.clip))) is None:
                fault = "has no row for these clips. A path starts at the table's folder or at the corpus's"
                faults[fault][clip.digest] = str(clip.sound)
            elif clip.file not in self._row_of_file and files_named[clip.clip] > 1:
                fault = "has paths that fit several corpora; start them at the table's folder"
                faults[fault][clip.digest] = clip.clip
            else:
                vectors.setdefault(clip.digest, self._vectors[row])
        for fault, names in faults.items():
            raise_if_any(f"{self._path} {fault}", sorted({names[clip] for clip in names.keys() - vectors}))
        content = hashlib.sha256()
        for digest in sorted(vectors):
            content.update(digest.encode() + vectors[digest].tobytes())
        revision, width = content.hexdigest()[:DIGEST_LENGTH], self._vectors.shape[1]
        upstream = Upstream(family=EMBEDDINGS, revision=revision, layers=1, width=width, frames_per_second=0)
        return upstream, vectors

    def _file(self, path: Path) -> str:
        """Return one spelling for all paths of a file. A link keeps its own name."""
        return _normalised(f"{self._real_folder(path.parent)}/{path.name}")


def _normalised(path: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/").replace("\0", ""))


def _read_text(path: Path) -> pd.DataFrame:
    table = read_table(path, naming(PATH), f"a header with the column `{PATH}`, and a column per dimension")
    cells = pd.DataFrame(table.rows.values(), index=list(table.rows), columns=table.header, dtype=object)
    numbers = "".join(cells.loc[:, [casefolded(name) != PATH for name in table.header]].to_numpy().flat)
    if "." in numbers and "," in numbers:
        raise InputError(
            f"{path}: its cells have both `.` and `,`; write plain numbers with one decimal mark"
        )
    return cells


def _read_parquet(path: Path) -> pd.DataFrame:
    """Keep the numbers as numbers: as text, a large table would take minutes and gigabytes."""
    try:
        cells = pd.read_parquet(path)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: not readable as a table ({first_line(error)})") from None
    cells = cells.reset_index(drop=casefolded(str(cells.index.name)) != PATH)
    return cells.set_axis(cells.index + 1)


def _split(path: Path, cells: pd.DataFrame) -> tuple[list[str], np.ndarray]:
    """Return the rows' paths, and their numbers as float32 [rows, width]."""
    header = [casefolded(str(name).strip()) for name in cells.columns]
    if header.count(PATH) != 1:
        raise InputError(f"{path}: expected one column named `{PATH}`; it has {header.count(PATH)}")
    raise_if_any(
        f"{path}: every column but `{PATH}` is taken as a feature, so remove these",
        [name for name in header if name in NOT_FEATURES],
    )
    names = cells.iloc[:, header.index(PATH)].fillna("").astype(str).str.strip()
    raise_if_any(f"{path}: rows have no path", [f"row {row}" for row in names.index[names == ""]])
    cells = cells.loc[:, [name != PATH and not ROW_NUMBERS.fullmatch(name) for name in header]]
    if cells.empty:
        raise InputError(f"{path}: expected a row per clip, with its `{PATH}` and then a number per column")
    with np.errstate(over="ignore"):
        vectors = np.stack([_numbers(column) for _, column in cells.items()], axis=1)
    raise_if_any(
        f"{path}: expected a finite number in every cell but the path",
        [
            f"row {cells.index[row]}, column {cells.columns[column]!r:.60}: "
            f"{str(cells.iat[row, column])!r:.40}"
            for column, row in enumerate(np.isfinite(vectors).argmin(axis=0))  # Each column's first fault.
            if not np.isfinite(vectors[row, column])
        ],
    )
    return names.tolist(), vectors


def _numbers(column: pd.Series) -> np.ndarray:
    """Return float32 values, with NaN for a cell that is not a number."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float32, na_value=np.nan)
    return np.array([number(str(cell)) for cell in column], np.float32)
