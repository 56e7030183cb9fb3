"""Hear a target's clips as `predict` hears files: which have speech, and where their long pauses are."""

from collections.abc import Iterable

import pandas as pd

from grid import terminal
from trainables.audio import Sound
from trainables.audio.speech import Heard
from trainables.corpora.cutting import are_stretches
from trainables.corpora.speech_index import SpeechIndex


def suits(sources: Iterable[pd.DataFrame], index: SpeechIndex) -> bool:
    """Return whether the detector can be trusted on recordings like these labelled clips."""
    return index.suits(_sounds(pd.concat(sources)))


def heard(name: str, clips: pd.DataFrame, index: SpeechIndex) -> pd.DataFrame:
    """Return the clips with the columns `speech` and `pauses`.

    The detector has found a stretch in its recording, so a stretch is speech as it stands, as on a timeline.
    """
    stretch = are_stretches(clips)
    with terminal.waiting(f"Listening to {name}"):
        found = index.heard(_sounds(clips[~stretch]))
    answers = [
        Heard(True, ()) if known else found[digest]
        for digest, known in zip(clips["digest"].tolist(), stretch, strict=True)
    ]
    pauses = pd.Series([each.pauses if each.speech else () for each in answers], clips.index, dtype=object)
    return clips.assign(speech=pd.Series([each.speech for each in answers], clips.index, bool), pauses=pauses)


def unheard(clips: pd.DataFrame) -> pd.DataFrame:
    """Return the clips with the columns of `heard`, all taken as speech without long pauses."""
    return clips.assign(speech=True, pauses=pd.Series([()] * len(clips), clips.index, dtype=object))


def _sounds(clips: pd.DataFrame) -> dict[str, Sound]:
    return dict(zip(clips["digest"].tolist(), clips["sound"], strict=True))
