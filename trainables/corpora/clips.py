"""What readers return, and the search for audio that they share."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from trainables.audio import SUFFIXES
from trainables.errors import InputError, refuse
from trainables.storage import file_digest


@dataclass(frozen=True)
class Clip:
    clip: str  # The audio's path relative to its corpus.
    path: str
    label: str
    speaker: str


def read_named(root: Path, pattern: str, labels: dict[str, str], example: str) -> list[Clip]:
    """The clips of a corpus whose file names give the groups `speaker` and `label` of `pattern`.

    Audio is matched by stem at any depth, since corpora get transcoded and nested. Of one stem in
    several formats the lossless one is taken; a mirror's identical copy counts once.
    """
    name = re.compile(pattern)
    files = [
        Path(folder, file)
        for folder, _, names in os.walk(root, followlinks=True)
        for file in names
        if file.lower().endswith(SUFFIXES) and not file.startswith(".")
    ]
    files.sort(key=lambda file: (SUFFIXES.index(file.suffix.lower()), len(file.parts), file))
    clips: dict[str, Clip] = {}
    strays, conflicts = [], []
    for file in files:
        match = name.fullmatch(file.stem)
        if not match or match["label"] not in labels:
            strays.append(file)
        elif (first := clips.get(file.stem)) is None:
            relative = file.relative_to(root).as_posix()
            clips[file.stem] = Clip(relative, str(file), labels[match["label"]], match["speaker"])
        elif first.path.endswith(file.suffix) and file_digest(first.path) != file_digest(file):
            conflicts.append(f"{first.path} and {file}")
    if not clips:
        raise InputError(f"no clips under {root}; expected audio laid out like {example}")
    refuse("clips share a name but not their audio; point `path` at one copy", conflicts)
    # Elsewhere such a file belongs to something else; beside the clips it may be a renamed one.
    folders = {Path(clip.path).parent for clip in clips.values()}
    refuse(
        f"audio among the clips is not named like {example}; rename or move it",
        [str(file) for file in strays if file.parent in folders],
    )
    return sorted(clips.values(), key=lambda clip: clip.clip)
