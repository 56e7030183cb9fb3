"""What standard error says after a prediction: clips without a label, bandwidth and unknown speakers."""

from collections import Counter
from collections.abc import Iterable, Sequence

from analysis.tables import counted
from grid import terminal
from grid.exports.segments import Segment
from grid.planning.bandwidth import bandwidth_remarks
from trainables.audio import SAMPLE_RATE
from trainables.audio.bandwidth import is_narrowband
from trainables.audio.speech import NO_SPEECH

LISTED_SPEAKERS = 5


class Remarks:
    def __init__(self) -> None:
        self._speakers: Counter[str] = Counter()  # Of the segments that get a label.
        self._narrowband = self._without_speech = self._unusable = 0

    def count(self, segments: Iterable[Segment]) -> None:
        for segment in segments:
            if segment.wave is not None:
                self._speakers[segment.speaker] += 1
                self._narrowband += is_narrowband(segment.wave, SAMPLE_RATE)
            elif segment.note == NO_SPEECH:
                self._without_speech += 1
            else:
                self._unusable += 1

    def say(self, narrowband_share: float | None, known_speakers: Sequence[str]) -> None:
        """Print them, given the share of narrowband clips in training, and the voices that are corrected."""
        total, remarks = self._speakers.total(), []
        for number, cause in (
            (self._without_speech, "without speech"),
            (self._unusable, "that cannot be used"),
        ):
            remarks += [f"No label for {counted(number, 'clip')} {cause}: see the column `note`."] * (
                number > 0
            )
        if total:
            remarks += bandwidth_remarks(narrowband_share, self._narrowband / total, "the clips")
        strangers = self._speakers.keys() - known_speakers
        if known_speakers and strangers:
            known = ", ".join(sorted(known_speakers)[:LISTED_SPEAKERS])
            known += ", …" * (len(known_speakers) > LISTED_SPEAKERS)
            cause = "a speaker that the model does not know" if any(strangers) else "no speaker id"
            number = sum(self._speakers[speaker] for speaker in strangers)
            remarks.append(
                f"Clips with {cause} get no correction for the voice: {number} of {total}. "
                f"Known ids, for --speaker or --speaker-table: {known}"
            )
        for remark in remarks:
            terminal.say(remark, terminal.err)
