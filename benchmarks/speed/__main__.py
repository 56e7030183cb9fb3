"""Measure the speed table, and print it as Markdown. The corpora must be in $SERGRID_DATA."""

import argparse
import sys
import time
from importlib import import_module

import torch

from benchmarks.speed.harness import Measurement, markdown

# Each module has `measure(device) -> list[Measurement]`. Importing on demand spares a row the others' needs.
ROWS = {
    "probe_grid": "benchmarks.speed.probe_grid",
    "probe_training": "benchmarks.speed.probe_training",
    "sot_step": "benchmarks.speed.sot_step",
    "sot_search": "benchmarks.speed.sot_search",
    "extraction": "benchmarks.speed.extraction",
    "orchestration": "benchmarks.speed.orchestration",
    "commands": "benchmarks.speed.commands",
    "prediction": "benchmarks.speed.prediction",
    "decoding": "benchmarks.speed.decoding",
    "scale": "benchmarks.speed.scale",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)} (default: all)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    if unknown := [row for row in arguments.rows if row not in ROWS]:
        parser.error(f"there is no row {unknown[0]}: the rows are {', '.join(ROWS)}")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    device = torch.device(arguments.device)
    measurements: list[Measurement] = []
    try:
        for row in arguments.rows or ROWS:
            started = time.perf_counter()
            measurements += import_module(ROWS[row]).measure(device)
            print(f"{row} took {time.perf_counter() - started:.0f} s", file=sys.stderr)
    finally:  # A row that fails should not cost the minutes of those before it.
        print(markdown(measurements, device))


if __name__ == "__main__":
    main()
