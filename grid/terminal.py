"""Terminal output. Results go to standard output, and progress to standard error."""

import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from analysis.sources.predictions import FILE as PREDICTIONS
from analysis.statistics.scores import Comparison
from analysis.statistics.targets import targets
from analysis.wording import cell_text, fallbacks, figure, gaps, listing, run_text

LOG_SECONDS = 30
LISTED_FAILURES = 10

# Markup is off, so that brackets in users' names are printed as they are.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(text: str = "", console: Console = out) -> None:
    console.print(text, soft_wrap=True)


def waiting(text: str) -> AbstractContextManager[object]:
    """Show a spinner with this text while the block runs."""
    return err.status(Text(text))


@contextmanager
def progress(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Show a progress bar, and yield a function to call with the amount done so far.

    If standard error is not a terminal, a line is printed every `LOG_SECONDS` instead.
    """
    columns = (
        TextColumn(title, markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        "left",
    )
    bar = Progress(
        *columns,
        console=err,
        transient=True,
        disable=not err.is_terminal,
        speed_estimate_period=300,
        redirect_stdout=out.is_terminal,  # Otherwise results meant for a file would go to the screen.
    )
    task = bar.add_task(title, total=total)
    started = logged = time.monotonic()

    def update(done: float) -> None:
        nonlocal logged
        bar.update(task, completed=done)
        left = bar.tasks[0].time_remaining
        if not err.is_terminal and left and time.monotonic() - logged > LOG_SECONDS:
            logged = time.monotonic()
            say(f"{title}: {done / total:.0%}, {timedelta(seconds=left)} left", err)

    with bar:
        yield update
    say(f"{title}: done in {timedelta(seconds=round(time.monotonic() - started))}", err)


@contextmanager
def advancing(title: str, total: float, shown: bool) -> Iterator[Callable[[float], None]]:
    """Like `progress`, but the function takes the amount just done. The bar appears only if it is `shown`."""
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done
        update(done := done + amount)

    with progress(title, total) if shown else nullcontext(lambda _: None) as update:
        yield advance


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """Print a table. The first `text_columns` are aligned left, and the others right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    say()
    out.print(table)


def show_wide(names: Sequence[str], columns: list[list[str]], heading: str = "System") -> None:
    """Print a row for each name. Columns that do not fit the terminal continue in another table."""
    tables = [[[heading, *names]]]
    for column in columns:
        if len(tables[-1]) > 1 and sum(3 + max(map(len, each)) for each in [*tables[-1], column]) > out.width:
            tables.append([tables[0][0]])
        tables[-1].append(column)
    for table in tables:
        header, *rows = zip(*table, strict=True)
        show_table(header, rows)


def show_comparison(comparison: Comparison, folder: Path | None = None) -> None:
    """Print the ranking, the predictions for unlabelled targets, and then any failed runs."""
    ranks = comparison.ranks
    systems = list(ranks["system"])
    columns = [
        ["Mean rank", *(figure(value, 2) for value in ranks["mean_rank"])],
        [f"Mean {comparison.metric}", *map(figure, ranks["mean"])],
        *([task, *(cell_text(comparison, system, task) for system in systems)] for task in comparison.scores),
    ]
    if comparison.unlabelled != list(comparison.scores):
        show_wide(systems, columns)
    say()
    for sentence in [*gaps(comparison), *fallbacks(comparison)]:
        say(sentence)
    if comparison.unlabelled:
        say(f"With no labels there is no score: see {PREDICTIONS} for {listing(comparison.unlabelled)}.")
    for target in targets(comparison):
        if (shares := target.shares) is not None:
            say(f"\nPercent of the clips of {target.task} that each system puts in each class:")
            show_wide(list(shares.index), [[label, *map(figure, shares[label])] for label in shares])
        say("\n".join(["", *target.sentences(str(folder or "DIR")), ""]))
    for run in comparison.failures[:LISTED_FAILURES]:
        say(
            f"Failed: {run['task']}, {run['system']}, fold {run['fold']}, {run_text(run)}: {run['error']}",
            err,
        )
    if len(comparison.failures) > LISTED_FAILURES:
        say(f"The report lists all {len(comparison.failures)} failed runs.", err)


def options(**values: str) -> list[str]:
    """Return command-line options. A value that starts with a dash is joined on, or it would be an option."""
    return [
        word
        for name, value in values.items()
        for word in ([f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value])
    ]


def export_command(
    folder: Path, task: str, upstream: str, method: str, out: str, overrides: Sequence[str] = ()
) -> str:
    """Return the command that exports this system, quoted for a shell."""
    source = f"./{folder}" if str(folder).startswith("-") else str(folder)
    changes = [word for override in overrides for word in options(set=override)]
    named = options(task=task, upstream=upstream, method=method, out=out)
    return shlex.join(["sergrid", "export", source, *named, *changes])


def show_outputs(folder: Path) -> None:
    """Print where a study's results are."""
    say(f"Report:  {folder / 'report' / 'index.html'}")
    say(f"Tables:  results.csv, predictions.parquet and trials.csv in {folder}")
    say(f"MLflow:  sergrid ui {shlex.quote(str(folder))}")
