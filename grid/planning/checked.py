"""Read a task's `checked` table: the target clips that the user has listened to and labelled."""

import difflib
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from analysis.tables import FORMULA_STARTS
from trainables.audio import Sound
from trainables.corpora import Corpus
from trainables.corpora.listings import CONTROL, PathEnds
from trainables.corpora.sheets import casefolded, naming, read_table
from trainables.errors import InputError, raise_if_any

UNSURE = "can't tell"
WAYS_TO_BE_UNSURE = {UNSURE, "can’t tell", "cant tell", "cannot tell", "?"}
NAMED_LABELS = 10
MISTYPED = 0.75  # A word at least this similar to one of the task's labels is reported as a likely typo.


@dataclass(frozen=True)
class Checked:
    """The user's answers for the checked clips."""

    answers: dict[str, str]  # By the hash of a clip's samples, so that copies of the clip count too.
    labels: list[str]  # The task's.
    words: str  # A note that counts the answers.

    def confirms(self, clips: pd.DataFrame) -> pd.Series:
        """Return a mask of the clips that are answered with one of the task's labels."""
        return clips["samples"].map(self.answers).isin(self.labels)

    def known(self, clips: pd.DataFrame) -> pd.DataFrame:
        """Return the clips answered with one of the task's labels, with that label, in digest order."""
        answered = clips.assign(label=clips["samples"].map(self.answers))[self.confirms(clips)]
        return answered.sort_values("digest").drop_duplicates("samples")


def read_checked(path: Path, corpus: Corpus, tested: pd.DataFrame, labels: list[str]) -> Checked:
    """Read the table at `path`, and match its rows to the `tested` clips. Empty labels are skipped."""
    if not path.exists():
        raise InputError(f"checked: {path} does not exist. `sergrid sample` writes it")
    table = read_table(path, naming("path"), "a header with the columns path and label")
    find = _finder(corpus.clips, path.parent)
    dropped = {casefolded(Path(name).name) for names in corpus.dropped.values() for name in names}
    spelling = dict.fromkeys(WAYS_TO_BE_UNSURE, UNSURE) | {casefolded(label): label for label in labels}
    renamed = {casefolded(old): casefolded(new) for old, new in corpus.options.label_map.items()}
    spelling = {old: spelling.get(new, new) for old, new in renamed.items()} | spelling
    answers: dict[str, str] = {}
    faults, unused = [], 0
    for row, *cells in zip(table.rows, table.column("path"), table.column("label"), strict=True):
        name, label = map(_as_typed, cells)
        if not label:
            continue
        found = find(name)
        if len(found) == 1 and found[0] in tested.index:
            answer = spelling.get(casefolded(label), CONTROL.sub(" ", casefolded(label)))
            if answer not in (*labels, UNSURE) and (meant := _resembled(answer, labels)):
                faults.append(f"row {row}: did you mean '{meant}' by {label!a:.60}? If not, write `other`")
            elif answers.setdefault(tested.at[found[0], "samples"], answer) != answer:
                faults.append(f"row {row}: {name!r:.200} has another label in an earlier row")
        elif len(found) == 1 or (not found and casefolded(Path(name).name) in dropped):
            unused += 1
        else:
            faults.append(
                f"row {row}: {name!r:.200} is {'several clips' if found else 'no clip'} of the target"
            )
    raise_if_any(f"{path} cannot be used", faults)
    counts = Counter(answers.values())
    if not counts.keys() & set(labels):
        raise InputError(
            f"{path} gives no clip one of the task's labels ({', '.join(labels):.1000}). "
            "Fill it in, or replace it with the one that its page has saved"
        )
    if set(tested["samples"][tested["speech"]]) <= answers.keys():
        raise InputError(f"{path} labels every clip of the target; give those as the corpus's labels instead")
    return Checked(answers, labels, _note(counts, labels, unused))


def clip_path(sound: Sound, folder: Path) -> str:
    """Return the path by which a table in `folder` names the clip."""
    file = Path(sound.path)  # Only its folder is resolved, so a symbolic link keeps its own name.
    path = Path(os.path.relpath(file.parent.resolve() / file.name, folder.resolve())).as_posix()
    return "./" * path.startswith(FORMULA_STARTS) + path + str(sound).removeprefix(sound.path)


def _resembled(word: str, labels: list[str]) -> str | None:
    """Return the label of which `word` looks like a misspelling, if any."""
    spelling = {casefolded(label): label for label in labels}
    letters = "".join(filter(str.isalnum, word))
    return next(map(spelling.get, difflib.get_close_matches(letters, spelling, 1, MISTYPED)), None)


def _as_typed(cell: str) -> str:
    """Remove the leading apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def _finder(clips: pd.DataFrame, folder: Path) -> Callable[[str], list[int]]:
    """Return a function from a path in the table to the rows of the clips that it may mean.

    A path is relative to the table's `folder`. If no clip is there, because the table or the audio has moved,
    every clip whose path has the same end matches.
    """
    by_end = PathEnds[int]()
    for row, name in clips["clip"].items():
        by_end.add(_steps(name), row)

    def find(typed: str) -> list[int]:
        steps, place = _steps(typed), (folder / typed.replace("\\", "/")).resolve()
        same_name, *_ = by_end.matches(steps[-1:])
        exact = [row for row in same_name if Path(str(clips.at[row, "sound"])).resolve() == place]
        return exact or sorted({row for rows in by_end.matches(steps) for row in rows})

    return lambda typed: [] if "\0" in typed else find(typed)


def _steps(path: str) -> list[str]:
    return [step for step in casefolded(path).replace("\\", "/").split("/") if step not in ("", ".", "..")]


def _note(counts: Counter[str], labels: list[str], unused: int) -> str:
    foreign = Counter({label: n for label, n in counts.items() if label not in (*labels, UNSURE)})
    known = sum(counts[label] for label in labels)
    words = (
        f"{counts.total()} target clips are checked, and never scored. {known} have one of the task's labels"
    )
    if foreign:
        named = ", ".join(f"{label:.40} {count}" for label, count in foreign.most_common(NAMED_LABELS))
        words += f"; {foreign.total()} have another, which no system can give ({named})"
    if unsure := counts[UNSURE] * (UNSURE not in labels):
        words += f"; {unsure} could not be told"
    if unused:
        words += f"; {unused} more are not among the task's clips"
    return words + "."
