"""Reading a study's runs from MLflow into tables."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from analysis import SourceError
from analysis.sources import store
from analysis.sources.database import readable
from analysis.sources.predictions import read_maps, read_predictions
from analysis.statistics import searches
from analysis.statistics.scores import Comparison, task_scores, whole_seeds

SYSTEM_ON_FOLD = ["task", "upstream", "method", "fold"]
RESULT_COLUMNS = [
    *SYSTEM_ON_FOLD,
    "seed",
    "ua",
    "wa",
    "validation_ua",
    "trial",
    "seconds",
    "device",
    "status",
    "error",
    "run_id",
    "select",
    "f1",
]
TRIAL_COLUMNS = [*SYSTEM_ON_FOLD, "trial", "objective"]
TRIAL_DETAILS = ["validation_ua", "target_information", "collapsed", "winner", "seconds", "status", "error"]
TRIAL_DETAILS += ["select", "pruned", "screened"]
OTHER_COLUMNS = ["kind", "system", "target", "data", "folds", "class_counts", "searched"]
OTHER_COLUMNS += ["algorithm", "model", "protocol", "layer_weights", "cost", "settings", "mismatched"]
OTHER_COLUMNS += ["hindsight_ua", "negative_transport", "chance_transport", "predicted_counts"]
OTHER_COLUMNS += ["block", "stated_shares", "used_shares", "source_agreement", "checked"]
OTHER_COLUMNS += ["ranges", "environment"]
FLAGS = ["winner", "collapsed", "pruned"]
MEASURES = ["objective", "screened", "hindsight_ua", "negative_transport", "chance_transport"]
ORACLE_MARK = " (oracle)"


@dataclass(frozen=True)
class TrackedStudy:
    """A study as MLflow holds it: a row for each final run in `finals`, and for each trial in `searched`.

    Both have `settings`, the run's parameters as text, and two columns that are None in earlier stores.
    `ranges` are those of the run's search, by setting: `{low, high, log}` or `{choices}`. `environment` is
    that of the driver that had a final run trained: `versions` by package, `commit`, and `machine` with its
    `system`, `cpu`, `cores` and `memory_gib`. A rebuilt database lacks it too.
    """

    name: str
    description: str
    finals: pd.DataFrame
    searched: pd.DataFrame
    folder: Path | None  # The one that holds mlflow.db. None for a server.

    @classmethod
    def of(
        cls, name: str, description: str, runs: list[dict[str, Any]], folder: Path | None
    ) -> "TrackedStudy":
        columns = list(dict.fromkeys(RESULT_COLUMNS + TRIAL_COLUMNS + TRIAL_DETAILS + OTHER_COLUMNS))
        table = pd.DataFrame(runs, columns=columns)
        table = table.astype({"fold": int, "seed": int, "folds": int, "trial": "Int64"})
        table = table.astype(dict.fromkeys(MEASURES, float))
        table[[*FLAGS, "mismatched"]] = table[[*FLAGS, "mismatched"]].eq(True)
        table["block"] = table["block"].astype(object).fillna(table["target"])
        # The mark is part of the name, so that no table can show an oracle's score without it.
        table.loc[table["select"] == "oracle", "system"] += ORACLE_MARK
        table = table.sort_values([*SYSTEM_ON_FOLD, "seed", "trial"])
        finals, trials = (table[table["kind"] == kind].reset_index(drop=True) for kind in ("final", "trial"))
        return cls(name, description, finals, trials, folder)

    @property
    def results(self) -> pd.DataFrame:
        return self.finals[RESULT_COLUMNS]

    @property
    def trials(self) -> pd.DataFrame:
        values = pd.DataFrame(list(self.searched["searched"]))
        return pd.concat([self.searched[TRIAL_COLUMNS], values, self.searched[TRIAL_DETAILS]], axis="columns")

    def comparison(self) -> Comparison:
        """Return the data for the report, with the folder's predictions and maps where they are usable."""
        if self.finals.empty:
            raise SourceError(f"the study '{self.name}' has no final run yet; `sergrid run` continues it")
        cells = task_scores(self.finals)
        tasks = self.finals.groupby("task")[["block", "data"]].first()
        runs = pd.concat([self.searched, self.finals])
        whole = whole_seeds(self.finals)
        scored = whole.dropna(subset="ua")
        try:
            predictions, why_not = read_predictions(self.folder, scored) if len(scored) else {}, ""
        except SourceError as error:
            predictions, why_not = {}, str(error)
        try:
            maps, why_no_maps = read_maps(self.folder, whole), ""
        except SourceError as error:
            maps, why_no_maps = None, str(error)
        trials = searches.with_states(self.searched)
        return Comparison(
            title=self.name,
            description=self.description,
            metric="UA",
            scores=cells["ua"].unstack(),
            cells=cells,
            corpus_of=tasks["block"].to_dict(),
            data=tasks["data"].to_dict(),
            mismatched=list(self.finals.loc[self.finals["mismatched"], "task"].unique()),
            oracles=list(self.finals.loc[self.finals["select"] == "oracle", "system"].unique()),
            trials=trials,
            searches=searches.outcomes(trials, self.finals),
            failures=runs[runs["status"] == "failed"].to_dict("records"),
            runs=whole,
            predictions=predictions,
            why_no_predictions=why_not,
            maps=maps,
            why_no_maps=why_no_maps,
        )


def read_comparison(source: str, study: str | None = None) -> Comparison:
    """Read the study in a folder, or at an MLflow URI."""
    path = Path(source)
    if path.is_dir():
        return read_study(store.folder_uri(path), study).comparison()
    database = source.removeprefix("sqlite:///")
    if "://" not in database and not Path(database).is_file():  # MLflow would create it.
        raise SourceError(f"{database} does not exist")
    return read_study(source, study).comparison()


def read_study(uri: str, name: str | None = None) -> TrackedStudy:
    """Read the study's current runs. Those of its earlier versions stay in MLflow, but are not ranked."""
    database = store.database_of(uri)
    try:
        with store.session(), readable(database) if database else nullcontext() as file:
            client = store.MlflowClient(store.sqlite_uri(file) if file else uri)
            study = _chosen(store.studies(client), name)
            runs = store.all_runs(client, study.experiment_id, "tags.current = 'true'")
    except store.MlflowException as error:
        raise SourceError(f"cannot read MLflow: {store.cause(error)}") from None
    return TrackedStudy.of(
        study.tags.get(store.NAME_TAG, study.name),
        study.tags.get(store.DESCRIPTION_TAG, ""),
        [_row(run) for run in runs if _has_outcome(run)],
        database.parent if database else None,
    )


def _chosen(known: list[store.entities.Experiment], name: str | None) -> store.entities.Experiment:
    chosen = [study for study in known if name in (None, study.name)]
    chosen = chosen or [study for study in known if study.tags.get(store.NAME_TAG) == name]
    if len(chosen) != 1:
        names = ", ".join(study.name for study in known) or "none"
        raise SourceError(f"name one study with --study; this MLflow store has: {names}")
    return chosen[0]


def _has_outcome(run: store.entities.Run) -> bool:
    """A search's parent run has no details, and a trial has none until its generation ends."""
    return run.info.status in ("FINISHED", "FAILED") and store.DETAILS_TAG in run.data.tags


def _row(run: store.entities.Run) -> dict[str, Any]:
    tags = run.data.tags
    return {
        **tags,
        **run.data.metrics,
        **store.from_json_tags(store.DETAILS_TAG, tags),
        **store.from_json_tags(store.MODEL_TAG, tags),
        "cost": store.from_json_tags(store.COST_TAG, tags) or None,
        "ranges": store.from_json_tags(store.RANGES_TAG, tags) or None,
        "environment": store.from_json_tags(store.ENVIRONMENT_TAG, tags) or None,
        "algorithm": run.data.params.get("algorithm"),
        "status": run.info.status.lower(),
        "trial": int(tags["trial"]) if "trial" in tags else None,
        "settings": run.data.params,
        **{flag: tags.get(flag) == "true" for flag in FLAGS},
        # Older stores lack these two tags. They had only one search criterion and one kind of mismatch.
        "select": tags.get("select", "information" if "trial" in tags else "none"),
        "mismatched": tags.get("mismatched") == "true" or tags["source"] != tags["target"],
    }
