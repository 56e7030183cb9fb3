"""What a file's own bytes say of its length, where FFmpeg does not pass that on."""

import re
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

WHOLE_SHARE = 0.9  # Of the length that a header states.
STREAMED_BYTES = 0x7FFF0000  # A file written to a pipe claims at least this, for want of its real size.
FEWEST_UNSTATED_BYTES = 128  # Less than this after the samples is padding.
LONGEST_OGG_PAGE = 65_307
LONGEST_MP3_FRAME = 1441
TAGS = (b"ID3", b"TAG", b"APETAGEX")  # Taggers append these to any file.
XING = re.compile(rb"(?:(?:Xing|Info)\0\0\0[\1\3\5\7\t\v\r\17]|VBRI.{10})(.{4})", re.DOTALL)


class Chunks(NamedTuple):
    """A format made of chunks that each state their size."""

    first: int
    head: struct.Struct
    alignment: int
    counts_head: bool = False


CHUNKED = {
    b"RIFF": Chunks(12, struct.Struct("<4sI"), 2),
    b"RF64": Chunks(12, struct.Struct("<4sI"), 2),
    b"RIFX": Chunks(12, struct.Struct(">4sI"), 2),
    b"riff": Chunks(40, struct.Struct("<4s12xQ"), 8, counts_head=True),  # Wave64.
    b"FORM": Chunks(12, struct.Struct(">4sI"), 2),  # AIFF.
    b"caff": Chunks(8, struct.Struct(">4sQ"), 1),
}
SAMPLE_CHUNKS = (b"data", b"SSND")
RF64_SIZE_AT = 28
MOST_CHUNKS = 1000  # Before the samples.


class Header(NamedTuple):
    start: bytes  # The file's first bytes.
    cut_off: str = ""  # How the file shows that it is, if it does.
    stale: bool = False  # Whether it states some of its samples, and more follow.
    true_sizes: tuple[tuple[int, bytes], ...] = ()  # What its recorder should have written, and where.

    @property
    def is_wav(self) -> bool:
        return self.start[8:12] == b"WAVE"


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        start, size = file.read(64), path.stat().st_size
        if start.startswith(b"OggS"):
            return Header(start, "it ends within an Ogg page" * _ends_within_page(file, size))
        chunks = CHUNKED.get(start[:4])
        return _by_chunks(file, size, start, chunks) if chunks else Header(start)


def _by_chunks(file: BinaryIO, size: int, start: bytes, chunks: Chunks) -> Header:
    file.seek(chunks.first)
    for _ in range(MOST_CHUNKS):
        if len(head := file.read(chunks.head.size)) < chunks.head.size:
            break
        name, stated = chunks.head.unpack(head)
        stated, there = max(0, stated - len(head) * chunks.counts_head), size - file.tell()
        if name == b"data" and start.startswith(b"RF64"):
            stated = int.from_bytes(start[RF64_SIZE_AT:][:8], "little")
        if there < WHOLE_SHARE * stated and stated < STREAMED_BYTES:
            return Header(start, f"{there} of {stated} bytes")
        file.seek(min(stated, there), 1)
        if name in SAMPLE_CHUNKS:
            more = _are_samples(file.read(1 << 16), there - stated, chunks)
            if more or there < stated >= STREAMED_BYTES:
                return Header(start, "", more and stated > 8, _true_sizes(start, chunks, size, there))
            break
        file.seek(-stated % chunks.alignment, 1)
    return Header(start)


def _true_sizes(start: bytes, chunks: Chunks, size: int, there: int) -> tuple[tuple[int, bytes], ...]:
    """Of the file and of its samples, if those take its last `there` bytes."""
    if start.startswith(b"RF64"):
        return ((RF64_SIZE_AT, there.to_bytes(8, "little")),)
    number = struct.Struct(chunks.head.format[0] + chunks.head.format[-1])
    ends = [size - there] if start.startswith(b"caff") else [chunks.head.size, size - there]
    counted, most = chunks.head.size * chunks.counts_head, 256**number.size - 1
    return tuple((end - number.size, number.pack(min(size - end + counted, most))) for end in ends)


def _are_samples(rest: bytes, size: int, chunks: Chunks) -> bool:
    """Of what follows the stated samples, which in a finished file is padding, more chunks or a tag."""
    if size < FEWEST_UNSTATED_BYTES:
        return False
    if not (rest := rest.lstrip(b"\0")):
        return size > 1 << 16
    name, stated = chunks.head.unpack_from(rest.ljust(chunks.head.size, b"\0"))
    return not rest.startswith(TAGS) and not (re.fullmatch(rb"[\w ]{4}", name) and stated <= size)


def _ends_within_page(file: BinaryIO, size: int) -> bool:
    """A stream that was only stopped lacks its end too, but has no half page."""
    file.seek(max(0, size - LONGEST_OGG_PAGE))
    _, found, page = file.read().rpartition(b"OggS")
    return bool(found) and (len(page) < 23 or len(page) < 23 + page[22] + sum(page[23 : 23 + page[22]]))


def mp3_frames(path: Path, first_frame: int) -> int | None:
    """The count in the frame before the first that has sound. An encoder that cannot seek writes none."""
    with path.open("rb") as file:
        file.seek(max(0, first_frame - LONGEST_MP3_FRAME))
        stated = XING.search(file.read(first_frame - file.tell()))
    return (int.from_bytes(stated[1]) or None) if stated else None
