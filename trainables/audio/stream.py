"""Decode a file into blocks of samples with FFmpeg, going by its content and not by its name."""

import math
import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, cast

import av
import numpy as np
import scipy

from trainables.audio.headers import CHUNKED, WHOLE_SHARE, Header, mp3_frames, read_header

# The allowed formats, by FFmpeg's names. Others include playlists, which would open other files and hosts.
STATE_THEIR_LENGTH = ("wav", "w64", "aiff", "au", "caf", "nistsphere", "flac", "wv", "ape", "ogg", "voc")
TIMESTAMPED = (
    "mov",
    "matroska",
    "flv",
)  # They state their length too, and may have gaps in their timestamps.
STREAMS = ("mp3", "aac", "ac3", "eac3", "amr", "gsm", "g722", "asf", "avi", "mpeg", "mpegts", "ircam", "sox")
OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": ",".join(STATE_THEIR_LENGTH + TIMESTAMPED + STREAMS),
}
# A WAV's header is enough. Letting FFmpeg probe its packets would take ten times as long as reading them.
WAV_OPTIONS = {"max_probe_packets": "1", "analyzeduration": "1", "max_size": "16384"}
MISREAD_WAV_CODECS = (b"fmt \x38\0", b"fmt \x40\0")  # NMS ADPCM and G.721, which FFmpeg decodes to noise.
BLOCK_SAMPLES = 1 << 16
SLACK_SECONDS = 0.1  # Tolerance for codecs' padding and delay, and for jitter in timestamps.
DAMAGED_SHARE = 0.01
OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
LFS_POINTER = re.compile(rb"version https://git-lfs\S*\s*(?:oid sha256:(\w+))?")


class FileFaultError(Exception):
    """A file cannot be decoded. The arguments are the kind of fault, and any details."""


class Block(NamedTuple):
    start: int  # In samples, from the start of the file.
    channels: np.ndarray  # float32 [channels, samples].


def lfs_pointer(file: Path) -> re.Match[bytes] | None:
    """Return a match if the file is a Git LFS pointer. Its group is the SHA-256 of the real file."""
    small = file.is_file() and file.stat().st_size < 1024
    return LFS_POINTER.match(file.read_bytes()) if small else None


class Stream:
    """A file's first audio track. If its rate or channels change midway, they are converted to the first."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.rate = self._channels = 0
        self.seconds = 0.0  # Where the latest block ended.
        self.header_seconds = math.inf  # Where a reader that trusts the header would stop.
        self._stated_seconds = 0.0  # The file is truncated if it is much shorter than this.
        self._lost_seconds = self._others_end = self._first_stamp = 0.0

    def blocks(self, earliest: float = 0) -> Iterator[Block]:
        """Yield the track's samples in blocks. Blocks before `earliest` seconds may be skipped.

        Raise `FileFaultError` for a faulty file. Truncation may show only after the last block.
        """
        with self._opened() as container:
            for start, frame in self._joined(container, earliest):
                block = self._block(start, frame, container.streams.audio[0])
                self.seconds = (block.start + block.channels.shape[1]) / self.rate
                yield block
        seconds = max(self.seconds + self._first_stamp + self._lost_seconds, self._others_end)
        if seconds < min(WHOLE_SHARE * self._stated_seconds, self._stated_seconds - SLACK_SECONDS):
            raise FileFaultError("truncated", f"{seconds:.2f} of {self._stated_seconds:.2f} s")
        self.require_intact(seconds)

    def stated_seconds(self) -> float:
        """Return the length that the file states or suggests, or 0. It serves only to show progress."""
        with self._opened() as container:
            return (container.duration or 0) / av.time_base

    def require_intact(self, seconds: float) -> None:
        """Raise if too much of the first `seconds` failed to decode.

        A little is tolerated, such as a tag between two frames or half a frame at the end.
        """
        if self._lost_seconds > max(SLACK_SECONDS, DAMAGED_SHARE * seconds):
            raise FileFaultError("damaged", f"{self._lost_seconds:.2f} s of it cannot be decoded")

    def _opened(self) -> av.container.InputContainer:
        if not self._path.is_file() or not os.access(self._path, os.R_OK):
            raise FileFaultError("not a readable file" if self._path.exists() else "missing")
        self._header = header = read_header(self._path)
        if header.cut_off:
            raise FileFaultError("truncated", header.cut_off)
        if header.is_wav and header.start[12:16] + header.start[20:22] in MISREAD_WAV_CODECS:
            raise FileFaultError("not readable as audio", "convert it to plain WAV or FLAC")
        form, options = ("wav", WAV_OPTIONS) if header.is_wav else (None, OPTIONS)
        try:
            return av.open(_with_true_header(self._path, header), "r", form, container_options=options)
        except av.FFmpegError as error:
            raise self._unreadable(header, error) from None

    def _unreadable(self, header: Header, error: av.FFmpegError) -> FileFaultError:
        """Name the real cause, as FFmpeg gives the same message for several faults."""
        if not header.start:
            return FileFaultError("empty")
        if lfs_pointer(self._path):
            return FileFaultError("a Git LFS pointer", "run `git lfs pull` for the audio")
        if header.start[4:8] == b"ftyp":
            return FileFaultError("truncated", "the index at its end is missing or damaged")
        return FileFaultError("not readable as audio", error.strerror)

    def _joined(
        self, container: av.container.InputContainer, earliest: float
    ) -> Iterator[tuple[float, av.AudioFrame]]:
        """Yield the decoded frames joined into long ones, each with its start in seconds."""
        if not container.streams.audio:
            raise FileFaultError("not readable as audio", "it has no sound track")
        track = container.streams.audio[0]
        form = container.format.name.partition(",")[0]
        seconds = self._seek(container, form, earliest)
        queue, start, kind, timed = av.AudioFifo(), seconds, None, form in TIMESTAMPED
        for frame in self._frames(container, track, form):
            if kind is None:  # A piece recorded from a broadcast has timestamps that do not start at 0.
                first = (container.start_time or 0) / av.time_base if timed else frame.time
                self._first_stamp = max(0, first or 0)
            stamp = (frame.time or 0) - self._first_stamp if timed else 0
            pause = stamp > seconds + SLACK_SECONDS
            own = frame.rate, frame.format.name, frame.layout.name
            if pause or own != kind or queue.samples >= BLOCK_SAMPLES:
                if joined := queue.read():
                    yield start, joined
                start = seconds = stamp if pause else seconds
                queue, kind = av.AudioFifo(), own
            seconds += frame.samples / frame.rate
            frame.pts = None
            queue.write(frame)
        if joined := queue.read():
            yield start, joined

    def _seek(self, container: av.container.InputContainer, form: str, earliest: float) -> float:
        """Seek to `earliest` if possible, and return the time reached.

        Only PCM in WAV can be sought exactly. Other codecs depend on the frames before.
        """
        track = container.streams.audio[0]
        plain = form == "wav" and (codec := track.codec_context) and codec.name.startswith("pcm_")
        if not (plain and 0 < (sample := math.floor(earliest * codec.rate)) < (track.duration or 0)):
            return 0
        container.seek(sample, stream=track)
        return sample / codec.rate

    def _frames(
        self, container: av.container.InputContainer, track: av.AudioStream, form: str
    ) -> Iterator[av.AudioFrame]:
        if not (codec := track.codec_context):
            raise FileFaultError("not readable as audio", "its codec is not known")
        if form in STATE_THEIR_LENGTH + TIMESTAMPED:
            self._note_length(container, track)
        if self._header.start.startswith(b"RIFX") and codec.name.endswith(
            "le"
        ):  # FFmpeg misses the byte order.
            codec = cast(av.AudioCodecContext, av.CodecContext.create(codec.name[:-2] + "be", "r"))
            codec.sample_rate, codec.layout = track.codec_context.rate, track.codec_context.layout
        # If only the container states a length, read the other tracks too: a video may outlast its sound.
        packets: Iterator[av.Packet] = container.demux(track) if track.duration else container.demux()
        first = True
        try:
            for packet in packets:
                if packet.stream is not track:
                    stamp = float((packet.pts or 0) * (packet.time_base or 0))
                    self._others_end = max(self._others_end, stamp)
                    continue
                if first and form == "mp3":
                    self._note_mp3_length(packet)
                try:
                    frames = codec.decode(packet)
                except av.FFmpegError:
                    frames, self._lost_seconds = [], self._lost_seconds + _seconds(packet)
                # AAC's first frame only primes the decoder. FFmpeg drops it if the file says so.
                primes = first and codec.name == "aac" and not packet.has_sidedata("skip_samples")
                yield from () if primes else frames
                first = False
        except av.FFmpegError as error:
            raise FileFaultError("damaged", error.strerror) from None

    def _note_length(self, container: av.container.InputContainer, track: av.AudioStream) -> None:
        own = (track.duration or 0) * (track.time_base or 0)
        self._stated_seconds = float(own or (container.duration or 0) / av.time_base)
        if self._header.start[:4] in CHUNKED:  # `read_header` has already checked its length.
            self._stated_seconds, self.header_seconds = 0, 0 if self._header.stale else math.inf
        elif self._stated_seconds:
            self.header_seconds = self._stated_seconds

    def _note_mp3_length(self, first: av.Packet) -> None:
        if first.pos is None or first.size < 2:
            return
        if frames := mp3_frames(self._path, first.pos):
            self.header_seconds = self._stated_seconds = frames * _seconds(first)
        else:  # Estimate it as if every frame had the size of the first, less one byte of padding.
            self.header_seconds = (self._path.stat().st_size - first.pos) / (first.size - 1) * _seconds(first)

    def _block(self, start: float, frame: av.AudioFrame, track: av.AudioStream) -> Block:
        channels, rate = _floats(frame), frame.rate
        if track.codec_context.name == "opus":
            # Opus always decodes at 48 kHz. There is nothing above the recording's own band, so dropping
            # samples restores its rate without a filter.
            recorded = int.from_bytes((track.codec_context.extradata or b"")[12:16], "little")
            step = rate // next((each for each in OPUS_RATES if each >= recorded > 0), rate)
            channels, rate = channels[:, -round(start * rate) % step :: step], rate // step
            start = math.ceil(round(start * frame.rate) / step) / rate
        self.rate, self._channels = self.rate or rate, self._channels or len(channels)
        if len(channels) != self._channels:
            channels = channels.mean(axis=0, keepdims=True).repeat(self._channels, axis=0)
        if rate != self.rate:
            channels = scipy.signal.resample_poly(channels, self.rate, rate, axis=1)
        return Block(round(start * self.rate), channels)


def _with_true_header(path: Path, header: Header) -> str | mmap.mmap:
    """Return what FFmpeg should open: the file, or a copy-on-write map of it with its header corrected."""
    if not header.true_sizes:
        return f"file:{path}"  # Without the prefix, a name with a colon would be taken for a URL.
    with path.open("rb") as file:
        view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    for place, size in header.true_sizes:
        view[place : place + len(size)] = size
    return view


def _seconds(packet: av.Packet) -> float:
    return float((packet.duration or 0) * (packet.time_base or 0))


def _floats(frame: av.AudioFrame) -> np.ndarray:
    """Convert a frame to float32 [channels, samples] from −1 to 1.

    FFmpeg's converter is not used, because setting it up takes longer than reading a clip.
    """
    samples = frame.to_ndarray()
    channels = samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T
    scale = 1 if samples.dtype.kind == "f" else 2.0 ** (1 - 8 * samples.itemsize)
    floats = np.multiply(channels, scale, dtype=np.float32, order="C")
    return floats - 1 if samples.dtype.kind == "u" else floats
