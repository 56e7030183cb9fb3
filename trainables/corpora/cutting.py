"""Cut a corpus's unlabelled recordings into stretches of speech, for the option `cut_at_pauses`."""

from collections import defaultdict
from dataclasses import replace

import pandas as pd

from trainables.audio import Sound
from trainables.audio.speech import NO_SPEECH
from trainables.corpora import Corpus
from trainables.corpora.audio_index import AudioIndex
from trainables.corpora.options import file_paths
from trainables.corpora.screening import Faults, unusable_as
from trainables.corpora.speech_index import SpeechIndex
from trainables.errors import InputError, UnusableAudioError

IS_STRETCH = "is_stretch"  # A column that only a corpus which has been cut has.


def cut_at_pauses(corpus: Corpus, index: AudioIndex, speech: SpeechIndex) -> tuple[Corpus, Faults]:
    """Replace each whole recording that has no label by its stretches. Return the corpus and the faults.

    A label describes a recording as a whole and not each of its stretches, so such a recording is not cut.
    """
    clips, apart = corpus.clips, corpus.options.channels_as_speakers
    is_cut = (clips["label"] == "") & clips["sound"].map(lambda sound: sound.span is None)
    if not is_cut.any():
        raise InputError(
            "`cut_at_pauses` cuts recordings that have no label, start or end, and there are none. "
            "If its labels are not emotions, give the corpus `unlabelled: true`"
        )
    files = index.digests([sound.path for sound in clips["sound"]])
    is_cut &= pd.Series(files, clips.index) != ""  # Screening reports a missing file.
    found = speech.channels(dict(zip(clips["digest"][is_cut], clips["sound"][is_cut], strict=True)), apart)
    rows, faults, dropped = [], defaultdict(list), defaultdict(list)
    for row, cut, path, file in zip(clips.to_dict("records"), is_cut, file_paths(clips), files, strict=True):
        if not cut:
            rows.append(row | {IS_STRETCH: False})
        elif isinstance(channels := found[row["digest"]], UnusableAudioError):
            faults[channels.kind].append(str(UnusableAudioError(row["sound"], *channels.args[1:])))
            dropped[unusable_as(channels.kind)].append(row["clip"])
        else:
            for number, spans in channels:
                name = str(Sound(path, channel=number))
                if not spans:
                    dropped[NO_SPEECH].append(name)
                recording = (
                    row | {IS_STRETCH: True} | ({"speaker": name, "speaker_known": True} if apart else {})
                )
                for span in spans:
                    sound = replace(row["sound"], span=span, channel=number)
                    own = {
                        "clip": str(replace(sound, path=path)),
                        "sound": sound,
                        "digest": sound.digest(file),
                    }
                    rows.append(recording | own)
    if not rows and not faults:
        raise InputError("`cut_at_pauses` finds no speech in any of its recordings")
    return corpus.keeping(pd.DataFrame(rows, columns=[*clips, IS_STRETCH]), dropped), faults


def are_stretches(clips: pd.DataFrame) -> pd.Series:
    """Return a mask of the clips that `cut_at_pauses` has made."""
    return clips[IS_STRETCH].astype(bool) if IS_STRETCH in clips else pd.Series(False, clips.index)
