"""The commands that make and use an export: `export` and `predict`."""

import re
from argparse import BooleanOptionalAction, Namespace
from itertools import count
from pathlib import Path
from typing import Any

import grid
from grid.cli.commands import Commands, add_command, add_overrides, add_trust_code, write_data
from trainables.errors import InputError

PREDICT_OPTIONS = (
    *("speaker", "speaker_table", "device", "trust_code", "skip_unusable", "detect_speech"),
    *("timeline", "channels", "picture", "label_track", "adapt"),
)


def add_export(commands: Commands) -> None:
    summary = "write the best system to a self-contained folder"
    command = add_command(commands, "export", _export, summary, resumes=False)
    command.add_argument("folder", type=Path, metavar="DIR", help="the study's folder")
    command.add_argument("--task", metavar="T", help="needed if the study has several")
    command.add_argument("--upstream", metavar="U", help="default: chosen without test labels")
    command.add_argument("--method", metavar="M", help="default: chosen without test labels")
    command.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="a new or empty folder")
    command.add_argument("--onnx", action="store_true", help="add model.onnx, which runs without PyTorch")
    add_overrides(command, "corpora.emodb.path=/data/emodb")


def _export(arguments: Namespace) -> None:
    named = {key: getattr(arguments, key) for key in ("task", "upstream", "method", "onnx")}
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
    command.add_argument(
        "--skip-unusable", action="store_true", help="give a bad file a row with a note, and go on"
    )
    command.add_argument(
        "--detect-speech",
        action=BooleanOptionalAction,
        help="label only speech, and leave out long pauses; default: as the export says",
    )
    timeline = command.add_argument_group("long recordings")
    timeline.add_argument("--timeline", action="store_true", help="a row per stretch of speech")
    timeline.add_argument("--channels", action="store_true", help="label each channel apart, as a speaker")
    timeline.add_argument("--picture", metavar="FILE", help="also draw it, as .png, .svg or .pdf")
    timeline.add_argument("--label-track", metavar="FILE", help="also write it for Audacity, as .txt")
    adapting = command.add_argument_group("new kinds of recordings")
    adapting.add_argument("--adapt", action="store_true", help="adapt an `auto` export to these clips")
    adapting.add_argument(
        "--shares", action="append", metavar="SHARES", help="`even`, or as in neutral=0.85,sad=0.1"
    )


def _predict(arguments: Namespace) -> None:
    from analysis.tables import csv_text

    parts = count()

    def show(rows: Any) -> None:
        write_data(csv_text(rows, header=next(parts) == 0))

    options = {key: getattr(arguments, key) for key in PREDICT_OPTIONS}
    shares = arguments.shares and _shares(",".join(arguments.shares))
    grid.predict(arguments.folder, arguments.audio, shares=shares, on_rows=show, **options)


def _shares(text: str) -> str | dict[str, str]:
    """Read `even`, `neutral=0.85,sad=0.1`, or a study file's `{neutral: 0.85, sad: 0.1}`."""
    pairs = [re.fullmatch(r"\s*(.+?)\s*[=:]\s*([^=:\s]+)\s*", each) for each in text.strip("{} ,").split(",")]
    if not any(pairs):
        return text
    shares = {pair[1].strip("'\""): pair[2] for pair in pairs if pair}
    if len(shares) < len(pairs):
        raise InputError(f"--shares names each class once, as in neutral=0.85,sad=0.1, and not {text!r:.60}")
    return shares
