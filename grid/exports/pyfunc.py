"""An export as an MLflow model. Every export's MLmodel names this module, so it must keep its name."""

import os
import platform
import re
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ruamel.yaml import YAML

from grid.exports import serving
from grid.exports.clips import given_clips
from grid.exports.model import ExportedModel
from trainables.audio import SUFFIXES
from trainables.errors import InputError

SOURCE_COLUMNS = ("path", "audio", "clip")  # The first of these that a table has holds its audio.
BINARY = (bytes, bytearray, memoryview)
# Not MLflow's `model_config`, whose defaults come from the export itself.
TRUST_CODE = "SERGRID_TRUST_CODE"
# A server calls from many threads, and predicting changes torch's settings for the whole process.
_one_at_a_time = threading.Lock()


def write_flavor(folder: Path) -> None:
    """Write the MLmodel file. It has no signature, which could not allow both a list and a table."""
    flavor = {"loader_module": __name__, "python_version": platform.python_version()}
    YAML().dump({"flavors": {"python_function": flavor}}, folder / "MLmodel")


class Pyfunc:
    def __init__(self, model: ExportedModel) -> None:
        self._model = model

    def predict(self, given: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Return a row per clip, for one clip, a list, or a table with `path` or `audio`.

        A clip is a path or the bytes of a file. For a served model, text is base64 and never a path.
        """
        if serving.is_served():
            return serving.answer(lambda: self._predict(given, served=True))
        table = self._predict(given, served=False)
        return table.set_axis(given.index) if isinstance(given, pd.DataFrame | pd.Series) else table

    def _predict(self, given: Any, served: bool) -> pd.DataFrame:
        sources, names, speakers = _read(given, served)
        if served:
            sources = serving.from_base64(sources, names)
        with tempfile.TemporaryDirectory(prefix="sergrid-") as scratch:
            paths, name_of = list(sources), {}
            for row, (source, name) in enumerate(zip(sources, names, strict=True)):
                if isinstance(source, BINARY):
                    # Formats without a header, such as GSM, are known only by their suffix.
                    suffix = next(filter(name.lower().endswith, SUFFIXES), ".audio")
                    paths[row] = str(file := Path(scratch, f"{row}{suffix}"))
                    name_of[paths[row]] = name
                    file.write_bytes(source)
            clips = given_clips(paths, speakers)
            if served:
                serving.limit_decoding(name_of)
            try:
                with _one_at_a_time:
                    table = self._model.predict(clips)
            except InputError as error:
                files = re.escape(scratch + os.sep) + r"\d+\.\w+"
                message, found = re.subn(files, lambda file: name_of[file[0]], str(error))
                if found:
                    raise InputError(message) from None
                if served:  # It is not about the client's audio, and may name the server's own files.
                    raise RuntimeError("the model cannot predict") from error
                raise
        return table.assign(clip=[name_of.get(clip.path, clip.path) for clip in clips])


def _read(given: Any, served: bool) -> tuple[list[Any], list[str], Any]:
    """Return each clip's path or content, each one's name, and the speaker of all or of each."""
    table = _as_table(given)
    others = [column for column in table if column != "speaker"]
    columns = [column for column in SOURCE_COLUMNS if column in others][:1] or others
    if len(columns) != 1:
        expected = "`audio`" if served else "`path` or `audio`"
        raise InputError(f"expected a column {expected}; the columns are: {', '.join(map(str, table))}")
    if served and columns == ["path"]:
        raise InputError(f"a served model reads no `path`; {serving.ADVICE}")
    sources = _listed(table[columns[0]])
    names = _listed(table["clip"]) if "clip" in table and columns != ["clip"] else [None] * len(sources)
    if len(names) != len(sources):
        raise InputError(f"there are {len(names)} names in `clip` for {len(sources)} clips")
    speakers = table.get("speaker")
    if any(map(pd.api.types.is_list_like, _listed(speakers))):
        raise InputError("a `speaker` must be text or a number")
    texts = [f"audio[{row}]" if pd.isna([name]).all() else str(name) for row, name in enumerate(names)]
    return sources, texts, speakers


def _as_table(given: Any) -> dict[Any, Any]:
    """Return any form of input as columns of Python values."""
    if isinstance(given, pd.DataFrame) and not given.columns.is_unique:
        raise InputError("two columns have the same name")
    if isinstance(given, pd.DataFrame | dict):
        return {column: _plain(values) for column, values in given.items()}
    rows = _listed(_plain(given))
    if not rows or not all(isinstance(row, dict) for row in rows):
        return {"audio": rows}
    columns = dict.fromkeys(column for row in rows for column in row)
    return {column: [_plain(row.get(column)) for row in rows] for column in columns}


def _plain(values: Any) -> Any:
    """Convert arrays to Python values: MLflow's server passes even a single string as a 0-d array."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    many = pd.api.types.is_list_like(values) and not isinstance(values, (dict, *BINARY))
    return list(map(_plain, values)) if many else values


def _listed(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]


def _load_pyfunc(path: str) -> Pyfunc:
    """Load the model. `mlflow.pyfunc.load_model` calls this by name."""
    return Pyfunc(ExportedModel(Path(path), trust_code=os.environ.get(TRUST_CODE) == "1"))
