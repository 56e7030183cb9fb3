"""`sergrid ui`: serve the MLflow UI for a study's folder, on loopback."""

import os
import socket
import sys
from pathlib import Path
from typing import NoReturn

from analysis import SourceError
from analysis.sources import ARTIFACTS, DATABASE, store, views
from analysis.sources.database import migrate, relocate
from trainables.errors import InputError

HOST = "127.0.0.1"
LISTED_SEARCHES = 3
SETTINGS = {
    "PYTHONWARNINGS": "ignore",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",  # A run may replace the file meanwhile.
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # Several more processes, for features that no study uses.
    "MLFLOW_MODEL_CATALOG_URI": "",  # Otherwise fetched from the internet.
}


def serve(folder: Path, port: int, all_links: bool = False) -> NoReturn:
    """Replace this process with an MLflow server on the folder's database."""
    uri = store.folder_uri(folder)
    migrate(folder / DATABASE)
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError):
        raise InputError(f"port {port} is not free; choose another with --port") from None
    address = f"http://{HOST}:{port}"
    lines = []
    with store.session():
        client = store.MlflowClient(uri)
        for study in (studies := store.studies(client)):
            lines += links(client, study, address, all_links)
    for study in studies:
        try:
            relocate(folder, study.experiment_id)
        except SourceError as error:  # A read-only copy still has its runs to show.
            print(f"The folder has moved, and its artifacts may not show: {error}", file=sys.stderr)
    # The bare address opens MLflow's welcome page, so it is given only if there is nothing else.
    print("The MLflow UI is ready in a few seconds. Ctrl-C stops it.")
    print(*lines or [address], sep="\n", flush=True)
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--backend-store-uri", uri]
    command += ["--no-serve-artifacts", "--workers", "1"]
    command += ["--default-artifact-root", (folder.resolve() / ARTIFACTS).as_uri()]
    command += ["--host", HOST, "--port", str(port), "--uvicorn-opts", "--log-level critical"]
    os.execve(sys.executable, command, os.environ | SETTINGS)


def links(
    client: store.MlflowClient, study: store.entities.Experiment, address: str, all_links: bool
) -> list[str]:
    """Return the lines that link to the study's views, which are added if an earlier release stored it."""
    if not views.has_views(study):
        runs = {run.info.run_id: run.data for run in store.all_runs(client, study.experiment_id)}
        try:
            views.save_views(lambda: client, study, runs)
        except store.MlflowException as error:
            print(f"The views of the runs cannot be saved: {store.cause(error)}", file=sys.stderr)
            return [f"Runs: {address}{store.runs_page(study.experiment_id)}"]
    lines = ["", "Final runs", f"  Table: {address}{views.page(study.experiment_id)}"]
    searches = views.search_links(study)
    listed = searches if all_links else searches[:LISTED_SEARCHES]
    for search in listed:
        lines += [
            f"Trials of {search.name}",
            f"  Table: {address}{search.table}",
            f"  Plot:  {address}{search.plot}",
        ]
    if len(listed) < len(searches):
        lines.append(
            f"These are {len(listed)} of {len(searches)} searches. --all prints the links of every one."
        )
    return lines
