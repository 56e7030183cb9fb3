"""MLflow's client, and the tags and queries that the reader and the writer share.

Import MLflow's names from here, and call them within a `session()`.
"""

import json
import logging
import os
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, event, make_url

from analysis import SourceError
from analysis.sources import ARTIFACTS, DATABASE

FORMAT = "1"
FORMAT_TAG = "sergrid.format"
NAME_TAG = "sergrid.name"  # On a server, another experiment may have taken the study's name.
DESCRIPTION_TAG = "mlflow.note.content"
WORK_TAG, KEY_TAG, PARENT_TAG = "sergrid.work", "sergrid.key", "mlflow.parentRunId"
COMMON_OBJECTIVE = "common_objective"  # The metric that every trial has.
LOG_PREFIX = "log10 "  # Of a trial's parameter that holds the logarithm of a searched value.
# A run's JSON for the report.
DETAILS_TAG, MODEL_TAG, COST_TAG = "sergrid.details", "sergrid.model", "sergrid.cost"
RANGES_TAG, ENVIRONMENT_TAG = "sergrid.ranges", "sergrid.environment"
LONGEST_TAG = 8000  # MLflow truncates a longer value.
PAGE = 1000
LONGEST_CAUSE = 200
# MLflow takes these options from the environment only.
OPTIONS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_CONFIGURE_LOGGING": "false",  # Its import would replace the handlers of four loggers.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # It would print two lines for each run on a server.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # It would retry a dead server for minutes.
}
_engines: set[Engine] = set()  # MLflow keeps one for each database until the process ends.


@contextmanager
def _settings() -> Iterator[None]:
    """Apply the `OPTIONS` that the user has not set and silence MLflow's log, then restore both."""
    with ExitStack() as restore:
        for name in OPTIONS.keys() - os.environ.keys():
            os.environ[name] = OPTIONS[name]
            restore.callback(os.environ.pop, name, None)
        for logger in map(logging.getLogger, ("mlflow", "alembic")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)  # The errors that it logs are also raised.
        yield


@contextmanager
def session() -> Iterator[None]:
    """Use MLflow with the `_settings`, and keep no connection to a database from before or after.

    A pooled connection would go on using a file that has been deleted or replaced.
    """

    def note(connection: Connection) -> None:
        if Path(connection.engine.url.database or "").name == DATABASE:
            _engines.add(connection.engine)

    def disconnect() -> None:
        for engine in list(_engines):
            engine.dispose()

    disconnect()
    event.listen(Engine, "engine_connect", note)
    try:
        with _settings():
            yield
    finally:
        event.remove(Engine, "engine_connect", note)
        disconnect()


# Importing MLflow starts its telemetry and adds warning filters.
with _settings(), warnings.catch_warnings():
    from mlflow import MlflowClient, MlflowException, entities

__all__ = ["MlflowClient", "MlflowException", "entities"]


def sqlite_uri(path: Path) -> str:
    return URL.create("sqlite", database=str(path.resolve())).render_as_string()


def folder_uri(folder: Path) -> str:
    if not (folder / DATABASE).is_file():
        raise SourceError(f"{folder} is not a study's folder: it has no {DATABASE}")
    return sqlite_uri(folder / DATABASE)


def database_of(uri: str) -> Path | None:
    """Return the file of a SQLite URI, or None for any other URI."""
    return Path(make_url(uri).database or "") if uri.startswith("sqlite:") else None


def studies(client: MlflowClient, where: str = f"tags.`{FORMAT_TAG}` LIKE '%'") -> list[entities.Experiment]:
    """Return the experiments that sergrid wrote, including those deleted in the UI."""
    return _all_pages(
        lambda token: client.search_experiments(entities.ViewType.ALL, PAGE, where, page_token=token)
    )


def all_runs(client: MlflowClient, experiment_id: str, where: str = "") -> list[entities.Run]:
    runs = _all_pages(
        lambda token: client.search_runs([experiment_id], where, max_results=PAGE, page_token=token)
    )
    # A run that is created between two requests shifts another onto both pages.
    return list({run.info.run_id: run for run in runs}.values())


def _all_pages(fetch: Callable[[str | None], Any]) -> list[Any]:
    page = fetch(None)
    found = list(page)
    while page.token:
        page = fetch(page.token)
        found += page
    return found


def json_tags(name: str, value: object) -> dict[str, str]:
    """Return a value as JSON in the tag `name`, continued in `name.1`, `name.2`, ... if it is too long."""
    text = json.dumps(value, ensure_ascii=False)
    parts = [text[start : start + LONGEST_TAG] for start in range(0, len(text), LONGEST_TAG)]
    return {f"{name}.{number}" if number else name: part for number, part in enumerate(parts)}


def from_json_tags(name: str, tags: dict[str, str]) -> dict[str, Any]:
    """Return what `json_tags` stored. Parts left over from a longer value are ignored."""
    parts = [tags.get(name, "{}")]
    while part := tags.get(f"{name}.{len(parts)}"):
        parts.append(part)
    return json.JSONDecoder().raw_decode("".join(parts))[0]


def cause(error: Exception) -> str:
    """Shorten an error to one line. MLflow's messages can include SQL or a proxy's whole page."""
    if root := re.search(r"(?:\[Errno -?\d+\]|\(sqlite3\.\w+\)) ([\w /:]+)", str(error)):
        return root[1]
    if "timed out" in str(error):
        return "the request timed out"
    line = re.sub(r"^API request to .*? failed with (exception )?", "", str(error).partition("\n")[0])
    return textwrap.shorten(line, LONGEST_CAUSE) or type(error).__name__


def runs_page(experiment_id: str) -> str:
    """Return the path of an experiment's runs in the UI, which by default opens on views for LLMs."""
    return f"/#/experiments/{experiment_id}/runs?workflowType=machine_learning"


def artifacts_of(folder: Path, run_id: str) -> Path:
    return folder / ARTIFACTS / run_id / "artifacts"
