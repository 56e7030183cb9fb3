"""What a run costs beyond its training: 1,000 runs of one step each, as a whole command."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks.speed.harness import Measurement, sergrid
from grid.cli.demo import write_corpus

RUNS = 1000
# An encoder, as its runs are not stacked: each is a job of its own.
METHOD = {"encoder": "mlp", "channels": 4, "embedding": 2, "steps": 1, "refit": False}
SEARCH = {"trials": 50, "prune": False, "select": "validation"}
STUDIES: dict[str, dict[str, Any]] = {
    "final runs": {"methods": {"source": METHOD}, "seeds": RUNS},
    "search trials": {
        "methods": {
            f"source-{seed}": METHOD
            | {"method": "source", "search": SEARCH | {"space": "source", "seed": seed}}
            for seed in range(RUNS // 50)
        },
        "seeds": 1,
    },
}


def measure(device: torch.device) -> list[Measurement]:
    if device.type != "cpu":
        return []
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shared = {
            "corpora": {
                name: {"reader": "csv", "path": str(write_corpus(folder / name, seed, takes=2))}
                for seed, name in enumerate("ab")
            },
            "tasks": {"across": {"source": "a", "target": "b"}},
            "upstreams": ["fbank"],
            "device": "cpu",
        }
        for kind, study in STUDIES.items():
            (folder / "study.yaml").write_text(json.dumps(shared | study))
            seconds = sergrid(
                "run", folder / "study.yaml", "--out", folder / kind, SERGRID_CACHE=folder / "cache"
            )
            rows.append(
                Measurement(
                    work=f"Orchestration of {RUNS:,} {kind}, a run",
                    seconds=seconds / RUNS,
                    target="under 50 ms, and 60 ms for MLflow",
                    sample="The whole command over its runs, on generated audio: start-up, the one step of "
                    "each run, MLflow and the report are all included.",
                )
            )
    return rows
