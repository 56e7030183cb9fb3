"""Opening MLflow quietly and without telemetry. Import MLflow's names from here, after the settings."""

import os
from pathlib import Path

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_DISABLE_AGENT_HINT", "true")
# A pooled connection would outlive the renaming or removal of its file.
os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")

from mlflow import MlflowClient, MlflowException, entities
from sqlalchemy import URL, make_url

from analysis.errors import SourceError

__all__ = ["MlflowClient", "MlflowException", "entities"]

DATABASE = "mlflow.db"
FORMAT = "1"
FORMAT_TAG = "sergrid.format"
DESCRIPTION_TAG = "mlflow.note.content"
# Of runs, in JSON. They are apart because a tag holds only 8,000 characters.
DETAILS_TAG, MODEL_TAG, COST_TAG = "sergrid.details", "sergrid.model", "sergrid.cost"
PAGE = 10_000


def sqlite_uri(path: Path) -> str:
    return URL.create("sqlite", database=str(path.resolve())).render_as_string()


def folder_uri(folder: Path) -> str:
    if not (folder / DATABASE).is_file():
        raise SourceError(f"{folder} is not a study's folder: it has no {DATABASE}")
    return sqlite_uri(folder / DATABASE)


def folder_of(uri: str) -> Path | None:
    """Where the database lies, unless it is a server's."""
    return Path(make_url(uri).database or "").parent if uri.startswith("sqlite:") else None


def studies(client: MlflowClient) -> list[entities.Experiment]:
    """The experiments that sergrid wrote, also those deleted in the UI."""
    experiments = client.search_experiments(entities.ViewType.ALL)
    return [experiment for experiment in experiments if FORMAT_TAG in experiment.tags]


def all_runs(client: MlflowClient, experiment_id: str, where: str = "") -> list[entities.Run]:
    page = client.search_runs([experiment_id], where, max_results=PAGE)
    runs = list(page)
    while page.token:
        page = client.search_runs([experiment_id], where, max_results=PAGE, page_token=page.token)
        runs += page
    return runs
