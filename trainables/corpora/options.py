"""A corpus's options in the study, such as `label_map`, and how they apply to any reader's clips."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from trainables.corpora.sheets import casefolded, number
from trainables.errors import InputError, raise_if_any

PATTERNS = {"speaker_pattern": "speaker", "label_pattern": "label", "split_pattern": "part"}
PADDING_ZEROS = re.compile(
    r"(?<![\d.,])0+(?=\d)|(?<=\d)[.,]0+$"
)  # As in 03 and 3.0. Spreadsheets alter them.


@dataclass(frozen=True)
class Options:
    """A corpus's keys in the study, apart from `reader` and `path`. docs/study.md describes them."""

    audio: Path | None = None
    columns: Mapping[str, str | None] = field(default_factory=dict)
    sheet: str | None = None
    speaker_pattern: str | None = None
    label_pattern: str | None = None
    split_pattern: str | None = None
    label_map: Mapping[str, str] = field(default_factory=dict)
    unlabelled: bool = False
    no_speakers: bool = False
    skip_unusable: bool = False
    cut_at_pauses: bool = False
    channels_as_speakers: bool = False


def extractor(pattern: str) -> Callable[[str], str]:
    """Compile a user's pattern into a function from a clip's path to the text of the pattern's one group.

    A pattern with a slash is matched against the whole path, and any other against the file's name.
    """
    import re2  # Unlike `re`, it takes linear time whatever the pattern.

    settings = re2.Options()
    settings.log_errors = False
    try:
        compiled = re2.compile(unicodedata.normalize("NFC", pattern), settings)
    except re2.error as error:
        raise InputError(f"not a regular expression: {error.args[0].decode(errors='replace')}") from None
    if compiled.groups != 1:
        raise InputError("expected one pair of brackets around the part to take, as in '^([^_]+)_'")

    def extract(path: str) -> str:
        match = compiled.search(unicodedata.normalize("NFC", path if "/" in pattern else Path(path).name))
        return (match[1] or "").strip() if match else ""

    return extract


def file_paths(clips: pd.DataFrame) -> list[str]:
    """Return the clips' names without any `#t=` or `#channel=` suffix."""
    return [
        name.removesuffix(str(sound).removeprefix(sound.path))
        for name, sound in zip(clips["clip"].tolist(), clips["sound"], strict=True)
    ]


def apply_options(options: Options, clips: pd.DataFrame) -> pd.DataFrame:
    """Apply the patterns, `label_map`, `unlabelled` and `no_speakers` to a reader's clips."""
    for key, column in PATTERNS.items():
        if pattern := getattr(options, key):
            clips = clips.assign(**{column: list(map(extractor(pattern), file_paths(clips)))})
            raise_if_any(f"`{key}` finds nothing in", clips["clip"][clips[column] == ""].tolist())
    renamed = {casefolded(old): new for old, new in options.label_map.items()}
    spelling: dict[str, str] = {}  # Labels that differ in case get their most common spelling.
    labels = {old: renamed.get(casefolded(old), old) for old in clips["label"].value_counts().index}
    labels = {old: spelling.setdefault(casefolded(new), new) for old, new in labels.items()}
    return clips.assign(
        label="" if options.unlabelled else clips["label"].map(labels),
        speaker="" if options.no_speakers else clips["speaker"],
        speaker_known=clips["speaker_known"] | options.no_speakers,
    )


def with_speakers_spelled_once(clips: pd.DataFrame) -> pd.DataFrame:
    """Give each speaker one spelling, since two could put a person on both sides of a split.

    Unicode variants of a name are merged. Names that differ only in case or in zeros may or may not be one
    person, so they are an error.
    """
    people: dict[str, dict[str, str]] = {}
    spelled = {
        name: people.setdefault(PADDING_ZEROS.sub("", casefolded(name)), {}).setdefault(
            unicodedata.normalize("NFKC", name), name
        )
        for name in clips["speaker"].unique()
    }
    raise_if_any(
        "speakers differ only in letter case or in zeros; give each person one distinct id",
        [" and ".join(names.values()) for names in people.values() if len(names) > 1],
    )
    return clips.assign(speaker=clips["speaker"].map(spelled))


def require_classes(labels: pd.Series) -> None:
    """Raise if the labels look like ratings. Whole numbers pass, as they may be the codes of classes."""
    values = {label: number(label) for label in labels.unique() if label}
    numbers = sorted((label for label in values if not math.isnan(values[label])), key=values.__getitem__)
    if 2 * len(numbers) > len(values) and not all(values[label].is_integer() for label in numbers):
        raise InputError(
            f"its labels are ratings, from {numbers[0]:.20} to {numbers[-1]:.20}, and not classes. "
            "Name a column of classes as the label, or group the ratings with `label_map`"
        )
