"""`predict`, its timeline and the ONNX example, on one clip and on an hour of real speech."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import soundfile
import torch

from benchmarks.speed.harness import Measurement, sergrid
from benchmarks.timeline import emodb_clips, joined
from trainables.audio import SAMPLE_RATE

STUDY = {
    "corpora": ["emodb"],
    "tasks": {"emodb": {"source": "emodb", "folds": 2}},
    "upstreams": ["whisper-base"],
    "methods": ["linear"],
    "seeds": 1,
}
MINUTES = (15, 60)
PAUSE_SECONDS = 0.6


def measured(work: str, *arguments: object) -> Measurement:
    """Run Python with these arguments, and return its wall time and peak memory."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"{work} failed")
    return Measurement(work=f"{work}: {peak / 2**30:.2f} GiB", seconds=time.perf_counter() - started)


def measure(device: torch.device) -> list[Measurement]:
    if device.type != "cpu":
        return []
    clips = emodb_clips()
    wave, _ = joined(clips, np.full(len(clips), PAUSE_SECONDS))
    with tempfile.TemporaryDirectory() as scratch:
        study, out, model = (Path(scratch, name) for name in ("study.yaml", "out", "model"))
        study.write_text(json.dumps(STUDY))
        sergrid("run", study, "--out", out, "--local")
        rows = [measured("`export --onnx`", "-m", "grid", "export", out, "--onnx", "--out", model)]
        files = {"one clip": clips["path"].iloc[0]}
        for minutes in MINUTES:
            files[f"{minutes} minutes"] = file = Path(scratch, f"{minutes}.wav")
            soundfile.write(file, np.resize(wave, 60 * minutes * SAMPLE_RATE), SAMPLE_RATE)
        predict = "-m", "grid", "predict", model
        for name, file in files.items():
            rows += [
                measured(f"`predict`, {name}", *predict, file),
                measured(f"`predict --timeline`, {name}", *predict, file, "--timeline"),
                measured(f"The ONNX example, {name}", model / "predict_onnx.py", file),
            ]
    return rows
