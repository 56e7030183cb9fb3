"""What `sergrid report` can read."""

from pathlib import Path

from analysis.errors import SourceError
from analysis.scores import Comparison
from analysis.tables import read_scores


def read_comparison(source: str, study: str | None = None) -> Comparison:
    """From a study's folder, an MLflow URI or a CSV of scores."""
    path = Path(source)
    if path.is_file():
        return Comparison(title=path.stem, scores=read_scores(path))

    from analysis import store, tracked  # A CSV need not wait for MLflow's import.

    if path.is_dir():
        return tracked.read_study(store.folder_uri(path), study).comparison()
    database = source.removeprefix("sqlite:///")
    if "://" not in database and not Path(database).is_file():  # MLflow would create it.
        raise SourceError(f"{database} does not exist")
    return tracked.read_study(source, study).comparison()
