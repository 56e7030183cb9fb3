"""Tables that are safe in a spreadsheet."""

import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_text(table: pd.DataFrame) -> str:
    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell

    safe = table.set_axis(range(table.shape[1]), axis="columns")  # A user's name may repeat a column's.
    for number in safe.select_dtypes(exclude=["number", "bool"]):
        safe[number] = pd.Series(map(as_text, safe[number]), safe.index, dtype=object)
    return safe.to_csv(index=False, header=list(map(as_text, table.columns)), lineterminator="\n")
