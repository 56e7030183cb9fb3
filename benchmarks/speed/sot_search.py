"""A SOT search with `recipe: paper` and `encoder: mlp`, and its winner's final runs."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import optuna
import pandas as pd
import torch

from benchmarks.speed.eager_sot import EagerSot, load_frames
from benchmarks.speed.harness import CORES, Measurement, sergrid, timed
from benchmarks.speed.workers import TRANSFER, as_a_script, cached_plan, study, target_ua
from grid.execution.state import StudyState
from grid.planning.plan import Plan, SystemOnFold
from grid.search.criteria import agreement
from grid.storage.folder import StudyFolder
from search_spaces.space import Values
from trainables import devices
from trainables.methods import Sot
from trainables.results import Result, ResultStore
from trainables.runs import execute

TRIALS, SAMPLED_TRIALS, SEEDS = 100, 25, 3


def measure(device: torch.device) -> list[Measurement]:
    method = {"method": "sot", "recipe": "paper", "encoder": "mlp", "search": {"trials": TRIALS}}
    searched = study(TRANSFER, method, seeds=SEEDS)
    plan, on_cpu = cached_plan(searched, device), device.type == "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        seconds, accuracy = _command(searched, folder) if on_cpu else in_process(plan, folder, device)
        baseline_seconds, baseline_accuracy = optuna_loop(plan.systems[0], folder, device)
    row = Measurement(
        work=f"SOT search, {TRIALS} trials, `encoder: mlp`, {'whole command' if on_cpu else 'one process'}",
        seconds=seconds,
        against="a plain Optuna loop over the eager step",
        baseline_seconds=baseline_seconds,
        target="5×" if on_cpu else "20×",
        accuracy=f"{accuracy:.1f}, {baseline_accuracy:.1f} UA",
        sample="`recipe: paper` on whisper-base, RAVDESS → EmoDB, features cached, then the winner with "
        f"{SEEDS} seeds. Both sides have one space and criterion; only sergrid prunes. The baseline runs "
        f"{SAMPLED_TRIALS} trials: their time is scaled, and its accuracy is their winner's.",
    )
    return [row]


def _command(searched: dict[str, object], folder: Path) -> tuple[float, float]:
    (folder / "study.yaml").write_text(json.dumps(searched | {"device": "cpu"}))
    seconds = sergrid("run", folder / "study.yaml", "--out", folder / "out")
    return seconds, pd.read_csv(folder / "out" / "results.csv")["ua"].mean()


def in_process(plan: Plan, folder: Path, device: torch.device) -> tuple[float, float]:
    devices.prepare(device.type, CORES)
    state = StudyState(plan, StudyFolder(folder))

    def search() -> None:
        while waiting := state.waiting_trials() or state.waiting_finals():
            for run in waiting:
                execute([run], state.store, device)

    seconds, _ = timed(search, device)
    finals = [outcome for outcome in state.outcomes() if outcome.final]
    return seconds, fmean(target_ua(each.system, each.result.probabilities["target"]) for each in finals)


def optuna_loop(system: SystemOnFold, folder: Path, device: torch.device) -> tuple[float, float]:
    """Time the baseline. Its imports, loading its data and the criterion's reference run are not counted."""
    assert system.search and system.reference and isinstance(system.method, Sot)
    sot, space, problem, store = (
        system.method,
        system.search[1],
        system.fold.problem,
        ResultStore(folder / "reference"),
    )
    execute([system.reference], store, device)
    reference, frames = store.load(system.reference.id), load_frames(system.features, problem, device)
    assert reference

    def trained(values: Values, seed: int = 0) -> np.ndarray:
        model = EagerSot(
            replace(sot, **values), frames, system.features.upstream.frames_per_second, problem, seed
        )
        list(model.steps())
        return model.predict(problem.target)

    def objective(trial: optuna.Trial) -> float:
        values = {name: trial.suggest_float(name, **bounds) for name, bounds in space.ranges.items()}
        return agreement(problem, Result(started=0, probabilities={"target": trained(values)}), reference)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    loop = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    loop.enqueue_trial(space.start)
    with as_a_script():
        trained({"steps": 10})
        searching, _ = timed(lambda: loop.optimize(objective, SAMPLED_TRIALS), device)
        finishing, finals = timed(lambda: [trained(loop.best_params, seed) for seed in range(SEEDS)], device)
    return searching * TRIALS / SAMPLED_TRIALS + finishing, fmean(target_ua(system, each) for each in finals)
