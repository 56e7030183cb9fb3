"""Finding the runs in a study's folder of format 1, so that its models export as they were stored."""

from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property

from grid.plan import Cell, Plan
from trainables.methods.auto import Auto
from trainables.problem import Problem
from trainables.runs import Run


@dataclass(frozen=True, kw_only=True)
class StoredAuto(Auto):
    """Its runs have the ids that `auto` gave them. Their weights are read like today's."""

    version = 1

    def reads(self, problem: Problem) -> list[object]:
        return [problem.target_speakers]


class StoredCell(Cell):
    @cached_property
    def reference(self) -> Run | None:
        run = super().reference
        return run and replace(run, method=StoredAuto(rounds=15, anchor=0.3, target_penalty=0.25))

    @property
    def is_calibrated_afterwards(self) -> bool:
        return False


def as_stored(plan: Plan) -> Plan:
    def stored(cell: Cell) -> Cell:
        method = StoredAuto(**asdict(cell.method)) if isinstance(cell.method, Auto) else cell.method
        same = StoredCell(**{field.name: getattr(cell, field.name) for field in fields(cell)})
        return replace(same, method=method)

    return replace(plan, cells=list(map(stored, plan.cells)))
