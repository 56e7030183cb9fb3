"""Resolve a study against its data and models, so that mistakes are found before any training."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from rich.console import Console

from grid import terminal
from grid.config.search import SearchSpec
from grid.config.study import Study, UpstreamSpec
from grid.planning.corpora import Data
from grid.planning.embeddings import EmbeddingTable, Vectors
from grid.planning.spaces import resolve_space
from grid.planning.task_summary import show_task
from grid.planning.tasks import Fold, Task, build_task, in_blocks
from search_spaces.space import Space
from trainables.corpora import Corpus
from trainables.corpora.speech_index import SpeechIndex
from trainables.errors import InputError, InputErrors, error_context
from trainables.features.cache import FeatureStore, Means, cache_root
from trainables.methods.auto import Auto
from trainables.methods.base import Method
from trainables.runs import Run
from trainables.upstreams.base import Upstream
from trainables.upstreams.plugin import check_plugin
from trainables.upstreams.registry import resolve

FEWEST_CLIPS_A_CLASS = 2  # For a method to estimate the target's mean and variance.


@dataclass(frozen=True, eq=False)
class SystemOnFold:
    """One system on one fold. It has a search, if any, and then a final run per seed."""

    task: Task
    fold: Fold
    upstream: str  # Its name in the study.
    model: str  # The short name, hub id, folder, plug-in or table behind that name.
    name: str  # The method's name in the study.
    method: Method
    features: FeatureStore
    search: tuple[SearchSpec, Space] | None

    def run(self, seed: int) -> Run:
        return Run(self.method, self.features, self.fold.problem, seed, draws_map=self.task.mismatched)

    @cached_property
    def reference(self) -> Run | None:
        """The run whose predictions the search's trials should agree with."""
        return self._by_auto() if self.search and self.search[0].select == "agreement" else None

    @property
    def is_calibrated_afterwards(self) -> bool:
        return not self.method.calibrates_itself

    @cached_property
    def calibrator(self) -> Run | None:
        """The run of `auto` against whose probabilities this system's are calibrated under a mismatch."""
        enough = len(self.fold.problem.target) >= FEWEST_CLIPS_A_CLASS * len(self.task.labels)
        return self._by_auto() if self.is_calibrated_afterwards and self.task.mismatched and enough else None

    def _by_auto(self) -> Run:
        auto = Auto()
        return Run(
            auto,
            replace(self.features, kind=auto.feature_kind),
            self.fold.problem,
            0,
            keep_model=False,
        )

    @property
    def coordinates(self) -> dict[str, object]:
        return {
            "task": self.task.name,
            "upstream": self.upstream,
            "method": self.name,
            "fold": self.fold.number,
        }


@dataclass(frozen=True)
class Plan:
    """A study with its corpora read, tasks split into folds, ranges written out and upstreams identified."""

    study: Study
    corpora: dict[str, Corpus]
    tasks: list[Task]
    systems: list[SystemOnFold]
    embeddings: dict[Upstream, Vectors] = field(default_factory=dict)  # Read from the study's tables.

    @property
    def final_runs(self) -> int:
        return len(self.systems) * len(self.study.seeds)

    @property
    def trials(self) -> int:
        return sum(system.search[0].trials for system in self.systems if system.search)


def make_plan(study: Study, speech: SpeechIndex | None = None) -> Plan:
    """Plan a study. If it has mistakes, one `InputError` lists all that can be found."""
    errors = InputErrors()
    spaces = {}
    for name, spec in study.methods.items():
        if spec.search:
            with errors.gathered(f"methods.{name}.search"):
                spaces[name] = resolve_space(spec.settings, spec.search)

    sources: dict[str, Upstream | EmbeddingTable] = {}
    tasks = []
    with Data(study, speech) as data:
        for entry in study.upstreams:
            with errors.gathered(f"upstream {entry.name}"):
                sources[entry.name] = (
                    EmbeddingTable(data.here(entry.embeddings))
                    if entry.embeddings
                    else resolve_upstream(entry, study.whole_clips, study.plugin_path)
                )
        corpora = data.corpora(errors)
        for name, task_spec in study.tasks.items():
            if {*task_spec.sources, task_spec.tested} <= corpora.keys():
                with errors.gathered(f"tasks.{name}"):
                    tasks.append(build_task(name, study, corpora, data.noise_folder, data.here, data.speech))
    errors.raise_if_any()
    study, tasks = _with_ranges(study, spaces), in_blocks(tasks)
    study.limit_runs(sum(len(task.folds) for task in tasks))  # A split's folds are known only now.

    upstreams, embeddings = {}, {}
    for name, source in sources.items():
        for task in tasks:
            with errors.gathered(f"upstream {name} on {task.name}"):
                if isinstance(source, EmbeddingTable):
                    upstream, vectors = source.for_task(task, study.tasks[task.name], corpora)
                    upstreams[name, task], embeddings[upstream] = upstream, vectors
                else:
                    upstreams[name, task] = source
    errors.raise_if_any()

    systems = []
    for entry in study.upstreams:
        model = entry.model or str(entry.embeddings)
        for name, spec in study.methods.items():
            for task in tasks:
                with error_context(f"methods.{name} on {entry.name}"):
                    features = FeatureStore(
                        cache_root(), upstreams[entry.name, task], spec.settings.feature_kind
                    )
                    for key, value in spaces[name].extremes() if spec.search else ():
                        # The store refuses a layer that the upstream lacks.
                        replace(features, kind=replace(spec.settings, **{key: value}).feature_kind)
                with errors.gathered(f"methods.{name} on {task.name}"):
                    search = _search_for(
                        task, spec.settings, (spec.search, spaces[name]) if spec.search else None
                    )
                    systems += [
                        SystemOnFold(task, fold, entry.name, model, name, spec.settings, features, search)
                        for fold in task.folds
                    ]
    errors.raise_if_any()
    return Plan(study, corpora, tasks, systems, embeddings)


def resolve_upstream(entry: UpstreamSpec, whole_clips: bool, plugin_path: Path | None) -> Upstream:
    """Identify an entry's `model`. A plug-in that has not yet filled a cache here is tried out first."""
    assert entry.model
    upstream = resolve(entry.model, entry.normalize, entry.pad, whole_clips, plugin_path)
    folder = FeatureStore(cache_root(), upstream, Means()).folder.parent
    if upstream.code and not any(folder.glob("*/*.safetensors")):
        # This also lets it download its weights, which the workers of a private Ray cannot.
        with terminal.waiting(f"Trying {entry.model}"):
            check_plugin(upstream)
    return upstream


def _search_for(
    task: Task, method: Method, search: tuple[SearchSpec, Space] | None
) -> tuple[SearchSpec, Space] | None:
    """Fill in the search's criterion. Raise if the task lacks clips or labels for it, or for the method."""
    clips = min(len(fold.problem.target) for fold in task.folds)
    fewest = FEWEST_CLIPS_A_CLASS * len(task.labels)
    default = "agreement" if task.mismatched and clips >= fewest else "validation"
    select = (search[0].select or default) if search else None
    too_few = f"estimating the target's statistics needs {fewest} clips, and it has {clips}"
    too_few += " with speech" * task.has_clips_without_speech
    if clips < fewest and (method.adabn or select == "agreement"):
        raise InputError(too_few)
    if clips < fewest and method.standardises_target:
        raise InputError(f"{too_few}; `normalize: source` uses the source's instead")
    if select == "oracle" and any((fold.test["label"] == "").all() for fold in task.folds):
        raise InputError("`select: oracle` chooses by the target's labels, and it has none")
    return (search[0].model_copy(update={"select": select}), search[1]) if search else None


def _with_ranges(study: Study, spaces: dict[str, Space]) -> Study:
    """Return the study with each search's ranges written out, so that it needs no ready space or file."""
    methods = dict(study.methods)
    for name, spec in study.methods.items():
        if spec.search:
            search = spec.search.model_copy(update={"space": spaces[name].ranges, "hold": []})
            methods[name] = spec.model_copy(update={"search": search})
    return study.model_copy(update={"methods": methods})


def show_plan(plan: Plan, console: Console = terminal.err) -> None:
    """Print the study's name, a summary of each task, and the number of runs."""
    study = plan.study
    terminal.say(f"{study.name}: {study.description}" if study.description else study.name, console)
    for task in plan.tasks:
        show_task(task, console)
    terminal.say(f"Final runs: {plan.final_runs}. Search trials: {plan.trials}.", console)
