"""Get the model to export: the stored one for a transfer task, or else a refit on all speakers."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from grid import terminal
from grid.execution.calibration import Calibration, calibration
from grid.execution.state import Outcome
from grid.exports.choice import Choice
from grid.planning.missing_features import missing_shards
from grid.planning.plan import Plan, SystemOnFold
from grid.planning.tasks import Fold, all_speakers
from trainables.devices import as_a_worker
from trainables.errors import InputError
from trainables.features.extract import Decoder, extract
from trainables.methods.auto import Auto
from trainables.methods.auto_without_source import learned_from_source
from trainables.methods.probe import Probe
from trainables.results import Result, ResultStore
from trainables.runs import Run, execute


@dataclass(frozen=True)
class Trained:
    run: Run
    fold: Fold
    weights: dict[str, np.ndarray]
    how: str
    reproduced: list[Outcome]  # The runs of the exported study, by fold and then by seed.

    @property
    def tested(self) -> list[Outcome]:
        """Those with the model's own seed: one per fold."""
        return [outcome for outcome in self.reproduced if outcome.run.seed == self.run.seed]

    @cached_property
    def calibration(self) -> Calibration:
        """The median of the folds' calibrations, since a refit has no held-out clips of its own."""
        return sorted(map(calibration, self.tested))[len(self.tested) // 2]


def trained_model(choice: Choice, store: ResultStore) -> Trained:
    first, study = choice.first_seed[0], choice.plan.study
    if study.tasks[first.system.task.name].target is not None:
        how = f"The study's own model of seed {first.run.seed}."
        return Trained(first.run, first.system.fold, store.weights(first.run.id), how, choice.outcomes)
    with as_a_worker(_device(first), study.threads) as prepared, tempfile.TemporaryDirectory() as scratch:
        return _refitted(choice, ResultStore(Path(scratch)), prepared)


def from_source(trained: Trained, plan: Plan) -> dict[str, np.ndarray]:
    """Return what `auto` needs in order to adapt to other clips. Other methods cannot, and give nothing."""
    run, system = trained.run, trained.tested[0].system
    if type(run.method) is not Auto:  # A plug-in that extends it may read the source in other ways.
        return {}
    source_only = replace(trained.fold, problem=replace(run.problem, target=(), unseen=()))
    with as_a_worker(_device(trained.tested[0]), plan.study.threads) as device:
        _extract(plan, system, [source_only], device)
        inputs = run.method.inputs(run.features, sorted(source_only.problem.clips), device)
        learned = learned_from_source(run.method, inputs.aligned(run.problem.pool), run.problem)
    return {name: tensor.contiguous().cpu().numpy() for name, tensor in learned.items()}


def _device(outcome: Outcome) -> str:
    return "cuda" if outcome.result.device == "cuda" and torch.cuda.is_available() else "cpu"


def _refitted(choice: Choice, scratch: ResultStore, device: torch.device) -> Trained:
    plan, tested = choice.plan, choice.first_seed
    # Use the first fold's values. Folds have different validation speakers, so objectives do not compare.
    first = tested[0]
    whole = all_speakers(first.system.task, plan.study, plan.corpora)
    _extract(plan, first.system, [*first.system.task.folds, whole], device)
    method = first.run.method
    if any(outcome.run.method != method for outcome in tested):
        method = method.alone()

    def with_fixed_values(outcome: Outcome) -> Outcome:
        if outcome.run.method == method:
            return outcome
        run = replace(outcome.run, method=method)
        title = f"Fold {outcome.system.fold.number}, seed {run.seed}, with the values of the first"
        return replace(outcome, run=run, result=_finish(run, scratch, device, title))

    reproduced = list(map(with_fixed_values, choice.outcomes))
    tested = [outcome for outcome in reproduced if outcome.run.seed == first.run.seed]
    run, how = _on_all_speakers(replace(first.run, method=method.alone(), problem=whole.problem), tested)
    _finish(run, scratch, device, "Refitting on all speakers")
    return Trained(run, whole, scratch.weights(run.id), f"Refitted on all speakers{how}.", reproduced)


def _on_all_speakers(run: Run, tested: Sequence[Outcome]) -> tuple[Run, str]:
    """Return a run that also trains on the validation speakers, and a note on how it stops."""
    if run.method.refits:
        return run, ""
    problem = run.problem
    again = problem.source_speakers[len(problem.train.clips) :]  # The validation clips now occur twice.
    run = replace(
        run, problem=replace(problem, train=problem.source, source_speakers=problem.source_speakers + again)
    )
    if not isinstance(run.method, Probe):  # An encoder keeps its last step.
        return run, ""
    steps, scores = np.mean([outcome.result.curves["validation_ua"] for outcome in tested], axis=0).T
    # Take the last of equal peaks: the probe breaks ties by its loss, which is usually still falling.
    best = round(steps[np.isclose(scores, scores.max())][-1])
    stopped = replace(run.method, steps=best, validate_every=best)
    return replace(run, method=stopped), f" for {best} steps, where the folds' mean validation UA peaks"


def _extract(plan: Plan, system: SystemOnFold, folds: list[Fold], device: torch.device) -> None:
    """Extract any features that have left the cache, and those of clips that the split did not use."""
    task = replace(system.task, folds=folds)
    systems = [replace(system, fold=fold, search=None) for fold in task.folds]
    if shards := missing_shards(replace(plan, tasks=[task]), systems):
        with terminal.progress("Extracting", len(shards)) as update:
            decoder = Decoder(shards)
            for done, shard in enumerate(shards, 1):
                extract(shard, device, decoder.decode(shard))
                update(done)


def _finish(run: Run, store: ResultStore, device: torch.device, title: str) -> Result:
    with terminal.waiting(title):
        execute([run], store, device)
    result = store.load(run.id)
    assert result is not None
    if result.error:
        raise InputError(f"{title}: {result.error}. Export another system.")
    return result
