"""The commands that read a finished study: `report` and `ui`."""

from argparse import Namespace
from pathlib import Path

from grid.cli.commands import Commands, add_command


def add_report(commands: Commands) -> None:
    command = add_command(commands, "report", _report, "rank the systems and write the report")
    command.add_argument(
        "source", metavar="SOURCE", help="a study's folder, an MLflow URI or a table of scores"
    )
    command.add_argument(
        "--out", type=Path, metavar="DIR", help="default: report, in the study's folder or here"
    )
    command.add_argument("--study", metavar="NAME", help="which study, if the MLflow store holds several")


def _report(arguments: Namespace) -> None:
    from analysis.report import write_report
    from analysis.statistics.scores import Comparison
    from grid import terminal
    from grid.cli.score_table import read_scores

    source = Path(arguments.source)
    if source.is_file():
        comparison = Comparison(title=source.stem, scores=read_scores(source))
    else:
        from analysis.sources.tracked import read_comparison  # A table need not wait for MLflow's import.

        comparison = read_comparison(arguments.source, arguments.study)
    out = arguments.out or (source / "report" if source.is_dir() else Path("report"))
    write_report(comparison, out)
    terminal.show_comparison(comparison, source if source.is_dir() else None)
    terminal.say(f"Report: {out / 'index.html'}")


def add_ui(commands: Commands) -> None:
    command = add_command(commands, "ui", _ui, "open the MLflow UI on a study, on loopback")
    command.add_argument("folder", type=Path, metavar="DIR", help="the study's folder")
    command.add_argument("--port", type=int, default=5000, help="default: %(default)s")
    command.add_argument("--all", action="store_true", help="print the links of every search, not only a few")


def _ui(arguments: Namespace) -> None:
    from grid.cli.ui import serve

    serve(arguments.folder, arguments.port, arguments.all)
