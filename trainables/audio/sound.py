"""Describe what to load for a clip, and derive the digest that names the clip in the cache."""

import math
from dataclasses import dataclass, replace

from trainables.audio.speech import Spans
from trainables.files import fingerprint


@dataclass(frozen=True)
class Excerpt:
    """A piece of a noise file, as long as the clip that it is added to. A shorter file is looped."""

    path: str
    digest: str
    position: float  # Where it starts in the file, from 0 to 1.
    seconds: float  # The length of the whole file.


@dataclass(frozen=True)
class Noise:
    """Noise to add to a clip. Its excerpts are mixed at equal power, and scaled to give `snr_db`."""

    excerpts: tuple[Excerpt, ...]
    snr_db: float


@dataclass(frozen=True)
class Sound:
    """A clip's audio: a file or a part of one, perhaps with its pauses cut out, shortened, or made noisy."""

    path: str
    span: tuple[float, float] | None = None  # Start and end in seconds. The end may lie past the file's.
    longest: float | None = None  # Keep only this many seconds, from the middle.
    noise: Noise | None = None
    channel: int | None = None  # Take this channel instead of mixing them all.
    pauses: Spans = ()  # Cut out before any shortening. In seconds from its start.

    def __str__(self) -> str:
        span = f"#t={self.span[0]},{self.span[1]}".removesuffix(",inf") if self.span else ""
        return self.path + span + ("" if self.channel is None else f"#channel={self.channel}")

    @property
    def times(self) -> tuple[float, float]:
        return self.span or (0, math.inf)

    def seconds(self, of_span: float) -> float:
        """Return the length that is left of its span, once it is without its pauses and shortened."""
        return min(of_span - sum(end - start for start, end in self.pauses), self.longest or math.inf)

    def digest(self, of_file: str) -> str:
        """Return the clip's name in the cache and in run ids, given the digest of its file."""
        if self.channel is not None:
            return fingerprint(of_file, self.span, self.channel)
        return fingerprint(of_file, self.span) if self.span else of_file

    def degraded(self, digest: str, longest: float | None, noise: Noise | None) -> tuple["Sound", str]:
        """Return the sound shortened and with noise added, and its new digest."""
        added = noise and ([(each.digest, each.position) for each in noise.excerpts], noise.snr_db)
        return replace(self, longest=longest, noise=noise), fingerprint(digest, longest, added)

    def without(self, digest: str, pauses: Spans) -> tuple["Sound", str]:
        """Return the sound with these pauses cut out, and its new digest."""
        return replace(self, pauses=pauses), fingerprint(digest, "pauses", pauses)


def repaired_digest(digest: str) -> str:
    """Return the digest of a clip that runs past its header's length, or whose channels were out of phase.

    Earlier releases decoded such a clip to a shorter or cancelled sound, and a cache may still hold those
    features under the plain digest.
    """
    return fingerprint(digest, "mended")
