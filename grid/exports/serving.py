"""What changes when the MLflow model answers a remote client: no paths, a limit on its work, and JSON."""

import base64
import inspect
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from trainables.audio.stream import FileFaultError, Stream
from trainables.errors import InputError, raise_if_any

SERVED = "SERGRID_SERVED"
# `mlflow models serve` and MLflow's Docker image both set this for their workers.
SERVER_TIMEOUT = "MLFLOW_SCORING_SERVER_REQUEST_TIMEOUT"
SERVING_PACKAGES = ("mlflow", "mlserver")  # How the names of their packages begin.
BETWEEN_CALLER_AND_MODEL = ("mlflow.pyfunc", "grid.exports.pyfunc", __name__)
ADVICE = "send each file's bytes as base64, in a column `audio`"

MOST_CLIPS = 256
MOST_BYTES = 128 << 20
MOST_SECONDS = 600
MOST_SAMPLES = MOST_SECONDS * 48_000 * 2  # Counted over all channels.
HIGHEST_RATE = 192_000  # The filter that resamples a clip grows with its rate.


def is_served() -> bool:
    """Tell whether the current call of `predict` may carry a remote client's input.

    MLflow has no public flag for this, and a server hands over the same types as Python does. So any one
    sign is enough: the process is a server's, or the caller is not the user's code but some part of MLflow
    or MLServer, whatever its name.
    """
    if os.environ.get(SERVED, "0") != "0" or SERVER_TIMEOUT in os.environ:
        return True
    modules = (
        str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    caller = next((module for module in modules if module not in BETWEEN_CALLER_AND_MODEL), "mlflow")
    return caller.startswith(SERVING_PACKAGES)


def answer(predict: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    """Return the table with null for NaN, which JSON lacks, or make bad input a 400 that names the cause."""
    from mlflow.exceptions import MlflowException  # `sergrid export` does without MLflow.

    try:
        table = predict()
    except InputError as error:
        refusal = MlflowException.invalid_parameter_value(str(error))
        refusal.json_kwargs["message"] = str(error)  # The server would put all the audio before the cause.
        raise refusal from None
    return table.astype(object).where(table.notna(), None)


def from_base64(sources: Sequence[Any], names: Sequence[str]) -> list[bytes]:
    """Return the bytes of each of a request's clips. Those from Parquet are bytes already."""
    if len(sources) > MOST_CLIPS:
        raise InputError(f"a request may hold at most {MOST_CLIPS} clips, and this one has {len(sources)}")
    contents, faults = [], []
    for source, name in zip(sources, names, strict=True):
        if isinstance(source, str):
            with suppress(ValueError):  # MLflow's own encoder breaks the lines.
                source = base64.b64decode(source.replace("\n", "").replace("\r", ""), validate=True)
        if isinstance(source, bytes):
            contents.append(source)
        else:
            faults.append(f"{name}: not base64")
    raise_if_any(f"a served model reads no paths; {ADVICE}", faults)
    if sum(map(len, contents)) > MOST_BYTES:
        raise InputError(f"a request may hold at most {MOST_BYTES >> 20} MiB of files")
    return contents


def limit_decoding(name_of: Mapping[str, str]) -> None:
    """Refuse a request's files as soon as they decode to too much. Their sizes and headers do not tell."""
    seconds = samples = 0.0
    for path, name in name_of.items():
        stream = Stream(Path(path))
        with suppress(FileFaultError):  # Predicting names any faults.
            for block in stream.blocks():
                seconds += block.channels.shape[1] / stream.rate
                samples += block.channels.size
                if stream.rate > HIGHEST_RATE:
                    raise InputError(f"{name}: a served model takes sample rates up to {HIGHEST_RATE:,} Hz")
                if seconds > MOST_SECONDS or samples > MOST_SAMPLES:
                    raise InputError(
                        f"a request may hold at most {MOST_SECONDS} s of audio and {MOST_SAMPLES:,} samples "
                        f"over all channels, and {name} takes it past that"
                    )
