"""The errors that a user can act on."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

LISTED_PROBLEMS = 20


class InputError(ValueError):
    """Bad input. The message names the cause, and is shown without a traceback."""


class ExtractionError(RuntimeError):
    """Features could not be extracted, through no fault of the input."""


class DivergedError(ArithmeticError):
    """Training produced numbers that are not finite. Repeating the run would do so again."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """Words for a name that is not among the valid ones, with the nearest that is."""
    choices = list(valid)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0.4)
    hint = f"; did you mean '{nearest[0]}'?" if nearest else "."
    return f"unknown {kind} '{name}'{hint} Valid: {', '.join(choices)}"


def listed(heading: str, problems: Sequence[str]) -> InputError:
    lines = list(problems[:LISTED_PROBLEMS])
    if len(problems) > len(lines):
        lines.append(f"and {len(problems) - len(lines)} more")
    return InputError("\n  ".join([f"{heading}:", *lines]))


def refuse(heading: str, problems: Sequence[str]) -> None:
    """Raise one error for all the problems, if there are any."""
    if problems:
        raise listed(heading, problems)


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say where in the study an `InputError` arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
