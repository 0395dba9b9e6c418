"""When an MP4 shows each sample. FFmpeg's index has only when it is decoded."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

Span = tuple[int, int]


class SampleTable(NamedTuple):
    """For each sample, in the order of decoding."""

    offsets: NDArray[np.int64]  # from the time of decoding to that of showing, in ticks
    numbers: NDArray[np.int64]  # in the order of showing


def read_sample_table(path: str, track_id: int, count: int) -> SampleTable | None:
    """None unless the header lists exactly that many samples, and no fragments follow."""
    with Path(path).open("rb") as file:
        movie = _find(file, (0, file.seek(0, 2)), b"moov")
        if _find(file, movie, b"mvex") != (0, 0):
            return None
        for kind, track in list(_boxes(file, movie)):
            header = _read(file, _find(file, track, b"tkhd")) if kind == b"trak" else b""
            if header and int.from_bytes(header[20 if header[0] else 12 :][:4]) == track_id:
                table = _find(file, track, b"mdia", b"minf", b"stbl")
                steps = _expand(_read(file, _find(file, table, b"stts")), count)
                listed = _read(file, _find(file, table, b"ctts"))
                offsets = _expand(listed, count) if listed else np.zeros(count, np.int64)
                if steps is None or offsets is None:
                    return None
                order = np.argsort(np.cumsum(steps) - steps + offsets, kind="stable")
                return SampleTable(offsets, np.argsort(order, kind="stable"))
    return None


def _expand(box: bytes, count: int) -> NDArray[np.int64] | None:
    """From pairs of a length of run and a value."""
    runs = np.frombuffer(box[8:][: (len(box) - 8) // 8 * 8], ">i4").reshape(-1, 2).astype(np.int64)
    is_whole = runs[:, 0].sum() == count and runs[:, 0].min() >= 0
    return np.repeat(runs[:, 1], runs[:, 0]) if is_whole else None


def _read(file: BinaryIO, span: Span) -> bytes:
    file.seek(span[0])
    return file.read(span[1] - span[0])


def _find(file: BinaryIO, span: Span, *kinds: bytes) -> Span:
    """Each kind inside the one before. A box that is missing is empty."""
    for wanted in kinds:
        span = next((inner for kind, inner in _boxes(file, span) if kind == wanted), (0, 0))
    return span


def _boxes(file: BinaryIO, span: Span) -> Iterator[tuple[bytes, Span]]:
    at, end = span
    while at + 8 <= end:
        size, kind, large = struct.unpack(">I4sQ", _read(file, (at, at + 16)).ljust(16, b"\0"))
        head, size = (16, large) if size == 1 else (8, size or end - at)
        if size < head:
            return
        yield kind, (at + head, min(at + size, end))
        at += size
