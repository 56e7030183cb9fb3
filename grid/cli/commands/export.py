"""The commands that make and use an export: `export` and `predict`."""

from argparse import Namespace
from pathlib import Path

import grid
from grid.cli.commands import Commands, add_command, add_overrides, add_trust_code, write_data


def add_export(commands: Commands) -> None:
    summary = "write the best system to a self-contained folder"
    command = add_command(commands, "export", _export, summary, resumes=False)
    command.add_argument("folder", type=Path, metavar="DIR", help="the study's folder")
    command.add_argument("--task", metavar="T", help="needed if the study has several")
    command.add_argument("--upstream", metavar="U", help="default: chosen without test labels")
    command.add_argument("--method", metavar="M", help="default: chosen without test labels")
    command.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="a new or empty folder")
    add_overrides(command, "corpora.emodb.path=/data/emodb")


def _export(arguments: Namespace) -> None:
    named = {key: getattr(arguments, key) for key in ("task", "upstream", "method")}
    grid.export(arguments.folder, arguments.out, overrides=arguments.set, **named)


def add_predict(commands: Commands) -> None:
    summary = "apply an export to audio, and print a CSV"
    command = add_command(commands, "predict", _predict, summary, resumes=False)
    command.add_argument("folder", type=Path, metavar="FOLDER", help="what `sergrid export` wrote")
    command.add_argument("audio", nargs="+", metavar="AUDIO", help="files, or folders to search")
    speakers = command.add_mutually_exclusive_group()
    speakers.add_argument(
        "--speaker", metavar="ID", help="who speaks in all the clips, to correct for the voice"
    )
    speakers.add_argument(
        "--speaker-table", metavar="CSV", help="who speaks in each: columns path and speaker"
    )
    command.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="default: %(default)s")
    add_trust_code(command)


def _predict(arguments: Namespace) -> None:
    from analysis.tables import csv_text

    options = {key: getattr(arguments, key) for key in ("speaker", "speaker_table", "device", "trust_code")}
    write_data(csv_text(grid.predict(arguments.folder, arguments.audio, **options)))
