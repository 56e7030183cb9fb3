"""All that a method may know. The target has no labels and no names, so none can leak."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from trainables.storage import fingerprint

Curves = dict[str, list[tuple[int, float]]]
Progress = Callable[[float], None]  # Told the share of the work that is done.


@dataclass(frozen=True)
class Labelled:
    clips: tuple[str, ...]
    labels: tuple[int, ...]


@dataclass(frozen=True)
class Problem:
    """Clips are digests of their audio, in sorted order, which says nothing about them."""

    classes: int
    train: Labelled
    validation: Labelled
    target: tuple[str, ...]

    @cached_property
    def clips(self) -> frozenset[str]:
        return frozenset(self.train.clips + self.validation.clips + self.target)

    @cached_property
    def key(self) -> str:
        return fingerprint(self.classes, vars(self.train), vars(self.validation), self.target)
