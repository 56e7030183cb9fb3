"""The report's three files."""

import json
from pathlib import Path

import jinja2
import pandas as pd

from analysis.ranks import friedman
from analysis.scores import Comparison
from analysis.tables import write_csv


def figure(value: float, digits: int = 1) -> str:
    return "–" if pd.isna(value) else f"{value:.{digits}f}"


def cell_text(comparison: Comparison, system: str, task: str) -> str:
    """A score with its deviation over seeds, or why there is none."""
    if comparison.cells is None or (system, task) not in comparison.cells.index:
        return figure(comparison.scores.at[system, task], 2)
    cell = comparison.cells.loc[system, task]
    if pd.isna(cell["ua"]):
        return "no labels" if cell["seeds"] else "incomplete"
    text = figure(cell["ua"]) + (f" ± {figure(cell['ua_std'])}" if cell["seeds"] > 1 else "")
    if cell["seeds"] < cell["seeds_tried"]:
        text += f" ({cell['seeds']:.0f} of {cell['seeds_tried']:.0f} seeds)"
    return text


def run_text(run: dict) -> str:
    return f"trial {run['trial']}" if run["kind"] == "trial" else f"seed {run['seed']}"


def write_report(comparison: Comparison, out: Path) -> None:
    ranks, stats = comparison.ranks, friedman(comparison.blocks)
    scores = comparison.scores
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("analysis", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["figure"] = figure
    page = templates.get_template("report.html").render(
        comparison=comparison,
        ranks=ranks.to_dict("records"),
        ranked=ranks.dropna(subset="mean_rank").to_dict("records"),
        stats=stats,
        heat=((scores - scores.min()) / (scores.max() - scores.min())).fillna(0),
        cell_text=cell_text,
        run_text=run_text,
    )
    out.mkdir(parents=True, exist_ok=True)
    (out / "index.html").write_text(page, encoding="utf-8")
    write_csv(ranks, out / "ranks.csv")
    (out / "stats.json").write_text(json.dumps(stats, indent=2) + "\n", encoding="utf-8")
