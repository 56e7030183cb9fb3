"""`make gpu-check`: run the tests that need a GPU, and then print the GPU table."""

import subprocess
import sys
import time
from pathlib import Path

from benchmarks.gpu_steps import require_gpu
from benchmarks.speed.harness import CORES

# The first are whole studies on Ray, which take longest and so should start first.
TESTS = ["tests/integration/test_on_gpu.py", "tests/trainables", "-k", "cuda or test_on_gpu"]
MOST_PROCESSES = 6  # Each holds a CUDA context, and two start a Ray.


def main() -> None:
    started = time.monotonic()
    require_gpu()
    processes = max(1, min(CORES // 2, MOST_PROCESSES))
    parts = {
        "tests": ["pytest", "--quiet", f"--numprocesses={processes}", "--maxschedchunk=1", *TESTS],
        "table": ["benchmarks.gpu_table"],
    }
    failed = [
        name
        for name, arguments in parts.items()
        if subprocess.run([sys.executable, "-m", *arguments], cwd=Path(__file__).parents[1]).returncode
    ]
    print(f"\nThe check took {time.monotonic() - started:.0f} s.")
    if failed:
        sys.exit(f"The {' and the '.join(failed)} failed.")


if __name__ == "__main__":
    main()
