"""Name audio outside a study as a study would."""

from collections.abc import Sequence

from trainables.audio import AudioInfo, Sound
from trainables.audio.sound import repaired_digest
from trainables.corpora.audio_index import AudioIndex
from trainables.errors import raise_if_any
from trainables.features.extract import Recording


def identified(sounds: Sequence[Sound], index: AudioIndex) -> list[Recording]:
    """Check the sounds, and name them by the digests that a study gives them."""
    found, faults = [], []
    for sound, info in zip(sounds, index.examine_all(sounds), strict=True):
        if isinstance(info, AudioInfo):
            digest = sound.digest(index.digest(sound.path))
            found.append(Recording(repaired_digest(digest) if info.repaired else digest, sound, info.seconds))
        else:
            faults.append(str(info))
    index.save()
    raise_if_any("some audio cannot be used", faults)
    return found
