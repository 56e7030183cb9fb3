"""A table as Markdown and as LaTeX, in which names stay text."""

import re
from functools import cache

from analysis.report.exhibits import Table

ROWS_ON_A_PAGE = 45
LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*`"}  # Or the line break before a row takes them as its options.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "–": "--",
    }
)


def one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f\ufffe\uffff]+", " ", text)


def markdown(table: Table) -> str:
    @cache
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", one_line(text))

    rule = ["--:" if numeric else ":--" for numeric in table.numeric]
    lines = [f"| {' | '.join(map(escaped, row))} |" for row in (table.header, rule, *table.rows)]
    return "\n".join([escaped(table.caption), "", *lines, ""])


def latex(table: Table) -> str:
    @cache
    def escaped(text: str) -> str:
        return re.sub("-(?=-)", "-\0", one_line(text)).translate(LATEX).replace("\0", "{}")

    long = len(table.rows) > ROWS_ON_A_PAGE
    environment = "longtable" if long else "tabular"
    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in (table.header, *table.rows))
    lines = [
        f"% {one_line(table.caption)}",
        rf"% Needs \usepackage{{booktabs{',longtable' * long}}}",
        rf"\begin{{{environment}}}{{{''.join('r' if numeric else 'l' for numeric in table.numeric)}}}",
        r"\toprule",
        header,
        r"\midrule" + r"\endhead" * long,
        *rows,
        r"\bottomrule",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"
