"""The entry point of the `sergrid` command, which sets up its process."""

import gc
import io
import signal
import sys

from grid.cli import main


def start() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A scheduler's stop cleans up like Ctrl-C.
    # torch and MLflow make a million lasting objects. Collecting among them, while they
    # load and again at exit, would be a fifth of a short command's time.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Names may hold letters that the terminal's encoding lacks.
    status = main()
    if "triton" not in sys.modules:  # The ONNX exporter loads it, and it would list its objects as leaks.
        gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    start()
