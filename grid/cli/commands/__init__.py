"""Each command's options, beside the function that carries it out.

Every module here is imported for `--help`, so heavy imports belong inside the functions.
"""

import argparse
import io
import sys
from collections.abc import Callable
from typing import Any

RUNS_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

type Commands = Any  # What `add_subparsers` returns. argparse keeps its class private.


def add_command(
    commands: Commands,
    name: str,
    action: Callable[[argparse.Namespace], int | None],
    summary: str,
    resumes: bool = True,
) -> argparse.ArgumentParser:
    """Add a command. `action` may return an exit status, and `resumes` says whether Ctrl-C keeps its work."""
    command = commands.add_parser(name, help=summary, description=summary)
    command.set_defaults(action=action, resumes=resumes)
    return command


def add_overrides(command: argparse.ArgumentParser, example: str) -> None:
    command.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=f"as in {example}")


def add_trust_code(command: argparse.ArgumentParser) -> None:
    command.add_argument("--trust-code", action="store_true", help="let an export run its plug-ins' code")


def write_data(text: str) -> None:
    """Write output for another program: in UTF-8, whatever the terminal's encoding."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # A file's name may be any bytes.
    print(text, end="", flush=True)
