"""Errors that a user can act on, and helpers that word and collect them."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

LISTED_PROBLEMS = 50
LONGEST_NAME = 200


class InputError(ValueError):
    """Bad input. The message names the cause, and is shown without a traceback."""


class UnusableAudioError(InputError):
    """A clip that cannot be used. Its arguments are the sound, the kind of fault, and any details."""

    @property
    def kind(self) -> str:
        return self.args[1]

    @property
    def cause(self) -> str:
        return self.kind + "".join(f" ({each})" for each in self.args[2:])

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.cause}"


class ExtractionError(RuntimeError):
    """Feature extraction failed for a reason other than bad input."""


class DivergedError(ArithmeticError):
    """Training produced numbers that are not finite. Repeating the run would do so again."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """Return a message for a name that is not valid, with the closest valid name and the list of all."""
    choices = list(valid)
    name = str(name)[:LONGEST_NAME]
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.4)
    hint = f"; did you mean '{nearest[0]}'?" if nearest else "."
    return f"unknown {kind} '{name}'{hint} Valid: {', '.join(choices)}"


def first_line(error: Exception) -> str:
    """Return the first line of another library's error, or the error's type if it has no message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def error_list(heading: str, problems: Sequence[str]) -> InputError:
    """Return one error that has a heading and an indented line for each problem."""
    lines = list(problems[:LISTED_PROBLEMS])
    if len(problems) > len(lines):
        lines.append(f"and {len(problems) - len(lines)} more")
    return InputError("\n  ".join([f"{heading}:", *lines]))


def raise_if_any(heading: str, problems: Sequence[str]) -> None:
    """Raise one error for all the problems, if there are any."""
    if problems:
        raise error_list(heading, problems)


@contextmanager
def error_context(place: str) -> Iterator[None]:
    """Prefix any `InputError` raised in the block with `place`, such as a key of the study."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


class InputErrors:
    """Collects input errors, so that a user sees them all at once."""

    def __init__(self) -> None:
        self._found: dict[str, None] = {}

    def add(self, problem: InputError | str) -> None:
        self._found[str(problem)] = None

    @contextmanager
    def gathered(self, place: str = "") -> Iterator[None]:
        """Catch an `InputError` raised in the block, and record it under `place`."""
        try:
            yield
        except InputError as error:
            # In an error with several problems, each starts an unindented line.
            for problem in re.split(r"\n(?! )", str(error)):
                self.add(f"{place}: {problem}" if place else problem)

    def raise_if_any(self) -> None:
        if self._found:
            raise InputError("\n".join(self._found))
