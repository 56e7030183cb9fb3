"""A study from its plan to its outputs."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path

import pandas as pd

from analysis.report import write_report
from analysis.sources.predictions import FILE as PREDICTIONS
from analysis.sources.predictions import MAP_FILE
from analysis.sources.tracked import TrackedStudy, read_study
from analysis.tables import csv_text
from grid import terminal
from grid.config.loading import save_study
from grid.config.study import Study
from grid.execution.on_ray.cluster import connected, job_address, require_device
from grid.execution.requirements import require_writable
from grid.execution.scoring import embedding_map, predictions, with_further_columns
from grid.execution.stages import compute_locally
from grid.execution.state import StudyState
from grid.planning.corpora import write_dropped
from grid.planning.missing_features import missing_shards, needed_clips, uncached
from grid.planning.plan import make_plan, show_plan
from grid.storage.folder import STUDY, StudyFolder
from grid.storage.remote import Remote
from grid.storage.study import StoredStudy
from grid.tracking import tracking
from grid.winners import show_winners
from trainables.errors import InputError
from trainables.features.extract import Shard
from trainables.files import atomic
from trainables.upstreams import pretrained
from trainables.upstreams.weights import check_weights
from trainables.writable import require_writable_cache


def run_study(
    study: Study, out: str | PathLike[str] | None, address: str | None, local: bool
) -> pd.DataFrame:
    """Plan the study, compute what its folder lacks, write its outputs, and return the table of results."""
    if "://" in str(out):
        raise InputError(
            f"--out is a folder on this machine. To keep the study at a URI, add --storage {out}"
        )
    shown = Path(out).expanduser() if out is not None else Path("results", _file_name(study.name))
    folder = StudyFolder(shown.resolve())
    if local and address:
        raise InputError("`local` runs without Ray, so it cannot be combined with `address`")
    address = None if local else address or job_address()
    if address is None:
        require_device(study)
    stored = StoredStudy(folder, Remote(str(study.storage))) if study.storage else None
    if stored:
        require_writable(stored.root)
    plan = make_plan(study)
    with folder.claimed():
        if stored:
            stored.restore()
        state = StudyState(plan, folder, stored)
        unfinished = state.unfinished_systems()
        if not (stored and address):  # Then each node fills a cache of its own.
            for features, clips in uncached(needed_clips(unfinished)).items():
                if clips:
                    require_writable_cache(features.folder)
        shards = missing_shards(plan, unfinished, stored.cache if stored else None)
        _fetch_weights(shards, stored)
        show_plan(plan)
        save_study(plan.study, folder.path / STUDY)
        folder.mark()
        write_dropped(plan.corpora, folder.path)
        with tracking(state, folder.path) as tracker:
            if unfinished:
                folder.clear_tracebacks()
                compute(state, shards, address, local, tracker.refresh)
            else:
                terminal.say("All are finished already.", terminal.err)
        tracked = read_study(tracker.uri)
        _write_tables(folder.path, tracked, state)
        comparison = tracked.comparison()
        write_report(comparison, folder.path / "report")
        if stored:
            stored.save_outputs()
    terminal.show_comparison(comparison, shown)
    show_winners(state, shown)
    if tracebacks := [shown / file.relative_to(folder.path) for file in state.tracebacks()]:
        more = f", and {len(tracebacks) - 1} more beside it" * (len(tracebacks) > 1)
        terminal.say(f"Traceback: {tracebacks[0]}{more}", terminal.err)
    for cause in state.calibration_failures():
        terminal.say(
            f"Some probabilities are only cautious, as `auto` could not calibrate them: {cause}", terminal.err
        )
    terminal.show_outputs(shown)
    if stored:
        terminal.say(f"Copy:    {stored.place}")
    return tracked.results


def compute(
    state: StudyState, shards: list[Shard], address: str | None, local: bool, refresh: Callable[[], None]
) -> None:
    """Extract the missing features, and train every run that the study lacks."""
    if local:
        compute_locally(state, shards, refresh)
        return
    with connected(state.plan.study, address) as scratch:
        # This imports Ray, which reads its settings from the environment that `connected` has set up.
        from grid.execution.on_ray.executor import compute_on_ray

        compute_on_ray(state, shards, bool(address), scratch, refresh)


def _file_name(name: str) -> str:
    """Make a folder's name of a study's name, which must not lead out of `results`."""
    return "".join(letter if letter.isalnum() or letter in "-_" else "_" for letter in name)


def _fetch_weights(shards: list[Shard], stored: StoredStudy | None) -> None:
    """Download the weights before Ray starts, so that a failure is quick and workers do not race for them."""
    for upstream in dict.fromkeys(shard.stores[0].upstream for shard in shards):
        if upstream.source:
            with terminal.waiting(f"Fetching {upstream.source}"):
                pretrained.fetch(upstream.source, upstream.revision)
                check_weights(upstream)
                if stored:
                    stored.cache.put_model(upstream)


def _write_tables(folder: Path, tracked: TrackedStudy, state: StudyState) -> None:
    for name, table in (("results.csv", tracked.results), ("trials.csv", tracked.trials)):
        with atomic(folder / name) as scratch:
            scratch.write_bytes(csv_text(table).encode())
    outcomes = list(state.outcomes())
    predicted = with_further_columns(predictions(outcomes), state.plan)
    for name, table in ((PREDICTIONS, predicted), (MAP_FILE, embedding_map(outcomes))):
        with atomic(folder / name) as scratch:
            table.to_parquet(scratch, index=False)
