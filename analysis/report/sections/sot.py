"""The sections on SOT: its ablations, its transport plan, and its sensitivity to its loss weights."""

from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from analysis.report.charts import TICK_PITCH, gain_panels, panels, share_scale
from analysis.report.drawing import ORANGE
from analysis.report.exhibits import Chart, Column, Content, Fit, Table
from analysis.report.sections.adaptation import titled
from analysis.statistics.ablations import PARTS, ablated, contributions, differences
from analysis.statistics.adaptation import System, baseline_of, gain, scored_tasks, systems_of
from analysis.statistics.scores import Comparison
from analysis.tables import figure, setting_text, signed

ADDS = {
    "transport": "The transport adds",
    "margin": "The margin adds",
    "SimSiam": "SimSiam adds",
    "transport and SimSiam": "The transport and SimSiam together add",
}
PART_COLUMNS: dict[str, Column] = {
    "system": "System",
    "part": "Part",
    "without": "Without it",
    "ua": ("UA", figure),
    "without_ua": ("UA without it", figure),
    "gain": ("Gain", signed),
    "low": ("From", signed),
    "high": ("To", signed),
}
WEIGHTS = {
    ("eta",): "no transport (eta = 0)",
    ("mu",): "no SimSiam (mu = 0)",
    ("eta", "mu"): "neither loss (eta = mu = 0)",
}
CHOICES = {
    ("margin", "none"): "no margin",
    ("margin", "hard"): "a hard margin",
    ("plan", "weighted"): "the plan solved on the weighted cost (Eq. 7 as printed)",
}
TRANSPORT = ["negative_transport", "chance_transport"]
TRANSPORT_COLUMNS: dict[str, Column] = {
    "system": "System",
    "task": "Task",
    "negative_transport": ("Across emotions", figure),
    "chance_transport": ("By chance", figure),
}
SYMBOLS = {"eta": "η", "mu": "μ"}
SENSITIVITY_COLUMNS: dict[str, Column] = {
    "system": "System",
    "task": "Task",
    "setting": "Setting",
    "value": ("Value", "{:.3g}".format),
    "ua": ("Test UA", figure),
}


def ablation_section(comparison: Comparison) -> Content:
    """Show what each part of SOT adds, and compare its ablations with the full method and its baselines."""
    systems, tasks = systems_of(comparison), scored_tasks(comparison)
    by_task, means = contributions(comparison)
    parts: list[dict[str, Any]] = []
    for upstream in dict.fromkeys(system.upstream for system in systems):
        variants = [each for each in systems if (each.upstream, each.algorithm) == (upstream, "sot")]
        if tasks and len({tuple(_changes(each)) for each in variants}) > 1:
            number, names = len(parts) + 1, [each.name for each in variants]
            own, mean = (table[table["system"].isin(names)] for table in (by_task, means))
            parts.append(
                _ablation_table(comparison, f"ablation-{number}", variants, systems)
                | {"added": {name: _added(rows) for name, rows in mean.groupby("system", sort=False)}}
                | {"chart": _parts_chart(f"parts-{number}", own, mean, tasks) if len(tasks) > 1 else None}
            )
    where = f"on average over {len(tasks)} tasks" if len(tasks) > 1 else f"on {''.join(tasks)}"
    tables = [
        Table.of("parts-mean", f"What each part adds {where}, with 95% intervals.", means, PART_COLUMNS),
        Table.of("parts", "What each part adds on each task.", by_task, {"task": "Task", **PART_COLUMNS}),
    ]
    return {"parts": parts, "where": where, "tables": tables if len(by_task) else []} if parts else None


def _added(means: pd.DataFrame) -> dict[str, Any]:
    """Return one system's measured parts, and name the single parts that it has no measure of."""
    rows = means.dropna(subset="gain").assign(words=means["part"].map(ADDS))
    missing = [
        f"{part} (`{name}: {value}`)"
        for part, settings in PARTS.items()
        for name, value in settings.items()
        if len(settings) == 1 and part not in set(rows["part"])
    ]
    return {"rows": rows.to_dict("records"), "missing": missing}


def _parts_chart(name: str, by_task: pd.DataFrame, means: pd.DataFrame, tasks: list[str]) -> Chart | None:
    if by_task.empty:
        return None
    several = means["system"].nunique() > 1
    by_task, means = (
        rows.assign(system=rows["system"] + ": " + rows["part"] if several else rows["part"])
        for rows in (by_task, means)
    )
    caption = "What each part adds, with 95% intervals. Orange marks a loss."
    return Chart(name, caption, partial(gain_panels, titled(by_task, means, tasks), list(means["system"])))


def _changes(system: System) -> list[str]:
    zeros = tuple(name for name in ("eta", "mu") if system.is_zero(name))
    chosen = [words for (name, value), words in CHOICES.items() if system.settings.get(name) == value]
    return [WEIGHTS[zeros], *chosen] if zeros else chosen


def _ablation_table(
    comparison: Comparison, name: str, variants: list[System], systems: list[System]
) -> dict[str, Any]:
    variants = sorted(variants, key=lambda each: (each.oracle, _changes(each)))
    measured = next((whole for whole, _ in ablated(variants) if not whole.oracle), None)
    changed = next(each for each in variants if _changes(each))
    whole = measured or changed.nearest([each for each in variants if not _changes(each)]) or variants[0]
    adabn = whole.nearest([each for each in systems if each.algorithm in ("source", "adabn") and each.adabn])
    shown = [*filter(None, [baseline_of(whole, systems), adabn]), *variants]
    tasks = scored_tasks(comparison)
    rows = pd.DataFrame(
        {"system": each.name, "variant": _described(each, whole)}
        | {f"ua_{task}": comparison.scores.at[each.name, task] for task in tasks}
        | gain(comparison, each.name, whole.name, tasks)
        for each in shown
    ).drop(columns="baseline_ua")
    rows.loc[rows["system"] == whole.name, ["gain", "low", "high"]] = None
    columns: dict[str, Column] = {"system": "System", "variant": "What it is", "ua": ("UA", figure)}
    columns |= {"difference": ("Difference", signed), "low": ("From", signed), "high": ("To", signed)}
    where = f"over {len(tasks)} tasks, which the CSV has one by one" if len(tasks) > 1 else f"on {tasks[0]}"
    caption = f"UA {where}, and the difference from {whole.name} with a 95% interval."
    searched = [each.name for each in shown if each.searched]
    return {
        "table": Table.of(name, caption, rows.rename(columns={"gain": "difference"}), columns),
        "unlike": searched if len(searched) < len(shown) else [],
    }


def _described(system: System, whole: System) -> str:
    if system.algorithm == "sot":
        changes = _changes(system)
        words = [f"SOT with {' and '.join(changes)}" if changes else "SOT in full"]
    else:
        words = ["Trained on the source alone"]
    words += ["then the target's batch statistics"] * system.adabn + ["searched"] * system.searched
    named = {"adabn", "margin", "plan", *filter(system.is_zero, SYMBOLS)}
    others = differences(system, whole).items()
    words += [f"{name}={setting_text(value)}" for name, value in others if name not in named]
    return ", ".join(words)


def transport_section(comparison: Comparison) -> Content:
    """Show how much of SOT's transport joins clips of different emotions."""
    if comparison.runs is None:
        return None
    runs = comparison.runs[comparison.runs["task"].isin(comparison.mismatched)].dropna(subset=TRANSPORT[0])
    if runs.empty:
        return None
    means = runs.groupby(["system", "task"])[TRANSPORT].mean()
    share, chance = (means[name].unstack() for name in TRANSPORT)
    texts = share.map(figure) + (" (" + chance.map(figure) + ")").where(chance.notna(), "")
    caption = (
        "Percent of the transported mass that joins different emotions, with what chance would give in"
        " brackets. Lower is better, and lighter."
    )
    return {
        "grid": Table.grid("negative-transport", caption, share, share / 100, texts),
        "table": Table.of(
            "transport", "Both numbers, in columns of their own.", means.reset_index(), TRANSPORT_COLUMNS
        ),
    }


def sensitivity_section(comparison: Comparison) -> Content:
    """Plot the scores of SOT systems that differ only in the weight of one of its two losses."""
    if not (curves := _fixed_curves(comparison)):
        return None
    caption = "Test UA of systems that differ in this one value, with the mean over their seeds."
    points = pd.concat(curves)[list(SENSITIVITY_COLUMNS)]
    return {
        "chart": Chart("sensitivity-fixed", caption, partial(_draw_sensitivity, curves)),
        "table": Table.of("sensitivity-fixed", "These points as a table.", points, SENSITIVITY_COLUMNS),
    }


def _fixed_curves(comparison: Comparison) -> list[pd.DataFrame]:
    families: dict[tuple, list[System]] = {}
    for system in systems_of(comparison):
        for name in SYMBOLS if system.algorithm == "sot" and not system.searched else ():
            rest = frozenset(item for item in system.settings.items() if item[0] != name)
            families.setdefault((name, system.upstream, rest), []).append(system)
    curves = []
    for (name, *_), family in families.items():
        values = {system.name: float(system.settings[name]) for system in family}
        scores = comparison.scores.loc[list(values)].stack().dropna().rename("ua").reset_index()
        scores = scores.assign(setting=name, value=scores["system"].map(values))
        if len(set(scores["value"]) - {0}) > 1:  # One value and zero are an ablation.
            curves.append(scores.sort_values(["task", "value"]))
    return curves


def _draw_sensitivity(curves: list[pd.DataFrame], canvas: Figure, fit: Fit) -> None:
    rows = [(curve["system"].iloc[-1] + " and its variants", sorted(set(curve["task"]))) for curve in curves]
    for curve, line in zip(curves, panels(canvas, fit, rows, height=1.2, below=0.55), strict=True):
        # The values are evenly spaced, as one of them may be zero.
        values = sorted(set(curve["value"]))
        step = -(-len(values) // int(line[0].bbox.width / canvas.dpi / TICK_PITCH))
        margin = 0.14 * (len(values) - 1)
        for (_, own), axes in zip(curve.groupby("task"), line, strict=True):
            axes.plot(
                own["value"].map(values.index), own["ua"], "o-", color=ORANGE, markersize=3, linewidth=1.2
            )
            axes.set_xticks(range(0, len(values), step), [setting_text(value) for value in values[::step]])
            axes.set_xlim(-margin, len(values) - 1 + margin)
            axes.set_xlabel(SYMBOLS[curve["setting"].iloc[0]], labelpad=1)
        share_scale(line, curve["ua"])
