"""A timeline as a picture, and as a label track for Audacity."""

from datetime import timedelta
from pathlib import Path

import pandas as pd

from trainables.errors import InputError
from trainables.files import atomic

PICTURE_SUFFIXES, TRACK_SUFFIXES = (".png", ".svg", ".pdf"), (".txt",)
MOST_PICTURED = 50
WIDTH_INCHES, ROW_INCHES, MARGIN_INCHES = 10, 0.22, 0.6
LONGEST_TITLE = 100
TICK_SECONDS, MOST_TICKS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600), 10


def require_possible(picture: Path | None, label_track: Path | None, files: int) -> None:
    """Raise if they cannot be made. The suffixes keep a slip from replacing a recording."""
    for what, path, suffixes, most in (
        ("picture", picture, PICTURE_SUFFIXES, MOST_PICTURED),
        ("label track", label_track, TRACK_SUFFIXES, 1),
    ):
        if path and (path.suffix.lower() not in suffixes or path.is_dir()):
            raise InputError(f"{path}: a {what} is a file whose name ends in {' or '.join(suffixes)}")
        if path and files > most:
            raise InputError(f"there are {files} recordings, and a {what} is for at most {most}")


def write_label_track(timeline: pd.DataFrame, path: Path) -> None:
    """Write a line for each stretch: its start, end and label, with any channel before the label."""
    from analysis.report.exhibits import one_line

    rows = timeline[timeline["predicted"] != ""].sort_values("start", kind="stable")
    channels = rows["clip"].str.extract(r"#channel=(\d+)$")[0]
    texts = ("channel " + channels + ": ").fillna("") + rows["predicted"].map(one_line).astype(str)
    lines = map("{:.3f}\t{:.3f}\t{}\n".format, rows["start"], rows["end"], texts)
    with atomic(path) as scratch:
        scratch.write_text("".join(lines), encoding="utf-8")


def write_picture(timeline: pd.DataFrame, path: Path) -> None:
    """Draw a panel for each recording or channel, with a row for each label and a bar for each stretch."""
    import matplotlib.style
    from matplotlib.figure import Figure
    from matplotlib.ticker import MultipleLocator

    from analysis.report.drawing import STYLE
    from analysis.report.exhibits import one_line

    labels = [column.removeprefix("p_") for column in timeline if column.startswith("p_")]
    clips = timeline.groupby("clip", sort=False)
    height = max(1, len(clips)) * (ROW_INCHES * len(labels) + MARGIN_INCHES)
    with matplotlib.style.context(["default", STYLE]), atomic(path) as scratch:
        figure = Figure(figsize=(WIDTH_INCHES, height), layout="constrained")
        panels = figure.subplots(max(1, len(clips)), sharex=True, squeeze=False)[:, 0]
        for axes, (clip, rows) in zip(panels, clips, strict=False):
            for number, label in enumerate(labels):
                own = rows[rows["predicted"] == label]
                bars = list(zip(own["start"], own["end"] - own["start"], strict=True))
                # The edge keeps a short stretch visible in a recording of hours.
                axes.broken_barh(bars, (number - 0.4, 0.8), color=f"C{number}", linewidth=0.3)
            axes.set_yticks(range(len(labels)), map(one_line, labels))
            axes.set_ylim(len(labels) - 0.5, -0.5)
            note = "".join(f": {each}" for each in rows.get("note", ()) if each)
            axes.set_title(one_line(clip[-LONGEST_TITLE:] + note), loc="left")
            axes.grid(axis="x")
        panels[-1].set_xlim(0, max(1, timeline["end"].max()))
        step = next(each for each in TICK_SECONDS if panels[-1].get_xlim()[1] <= each * MOST_TICKS)
        panels[-1].xaxis.set_major_locator(MultipleLocator(step))
        panels[-1].xaxis.set_major_formatter(lambda seconds, _: str(timedelta(seconds=round(seconds))))
        figure.savefig(scratch, format=path.suffix[1:].lower())
