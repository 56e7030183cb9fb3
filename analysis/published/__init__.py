"""The scores that Atmaja & Sasou 2022 published, by an upstream's short name and a corpus's reader."""

from pathlib import Path

import pandas as pd


def published_scores() -> pd.DataFrame:
    """`ua` and `wa` by `model` and `protocol`."""
    tables = {
        metric: pd.read_csv(Path(__file__).with_name(f"atmaja-2022-{metric}.csv"), comment="#", index_col=0)
        for metric in ("ua", "wa")
    }
    scores = pd.DataFrame({metric: table.stack() for metric, table in tables.items()})
    return scores.rename_axis(["model", "protocol"])
