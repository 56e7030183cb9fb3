"""The process around the command line."""

import gc
import signal
import sys

from grid.cli import main


def start() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A scheduler's stop cleans up like Ctrl-C.
    # torch and MLflow make a million lasting objects. Collecting among them, while they
    # load and again at exit, would be a fifth of a short command's time.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    start()
