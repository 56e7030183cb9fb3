"""The page's sections, in order. Each is a module with `TITLE` and `gather`, and a template of its name."""

from analysis.report.sections import (
    answer,
    confusions,
    cost,
    data,
    failures,
    intervals,
    layers,
    pairs,
    published,
    ranks,
    recall,
    scores,
    winners,
)

SECTIONS = [
    answer,
    scores,
    ranks,
    intervals,
    pairs,
    confusions,
    recall,
    layers,
    cost,
    published,
    winners,
    data,
    failures,
]
