"""Cuts H.264 and HEVC into segments of whole GOPs, which decode alike on any decoder."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import av

from pipeline.media.packets import Packet
from pipeline.sources.parallel.pool import PooledDecoder

CHUNK = 20  # packets that go to a decoder's thread together
_SHORTEST_PIECE = 32
# A piece with no cut within these limits goes on, a stretch at a time, on one NVDEC decoder.
_LONGEST_STRETCH, _MOST_PACKETS, _MOST_BYTES = 320, 4096, 32 << 20


class _Syntax(NamedTuple):
    shift: int  # of the unit's type, in its first byte
    mask: int
    slices: range
    refreshes: tuple[int, ...]  # IDR: nothing after it refers to anything before
    parameters: tuple[int, ...]
    length_size_at: int  # in an MP4's header


CODECS = {
    "h264": _Syntax(0, 0x1F, range(1, 6), (5,), (7, 8, 13, 15), 4),
    "hevc": _Syntax(1, 0x3F, range(32), (19, 20), (32, 33, 34), 21),
}
_START_CODE = re.compile(b"\0\0\1")
_HIDES_EARLIER_PICTURES = 0x40  # HEVC's no_output_of_prior_pics_flag
_MOST_PARAMETERS = 32


class CutScanner:
    """A keyframe alone is not enough: in an open GOP, later pictures refer to earlier ones."""

    def __init__(self, codec: str, header: bytes | None) -> None:
        # Each of these two is replaced when it changes, and never changed in place.
        self.parameters: frozenset[bytes] = frozenset()  # all that came inside the stream
        self.latest: set[bytes] = set()  # of the last packet that had any
        self._is_broken = False
        self._syntax, self._is_hevc = CODECS[codec], codec == "hevc"
        header, at = header or b"", self._syntax.length_size_at
        has_lengths = len(header) > at and not header.startswith((b"\0\0\1", b"\0\0\0\1"))
        self._length_size = (header[at] & 3) + 1 if has_lengths else 0

    def allow(self, packet: Packet) -> bool:
        """Whether a piece may start with this packet. Call it for each, in order."""
        syntax, own, is_refresh = self._syntax, set(), None
        data, self._is_broken = memoryview(packet), packet.is_corrupt
        for unit in self._with_lengths(data) if self._length_size else self._with_codes(data):
            kind = unit[0] >> syntax.shift & syntax.mask
            if kind in syntax.parameters:
                own.add(bytes(unit).rstrip(b"\0"))
            elif kind in syntax.slices and is_refresh is None:
                hides = self._is_hevc and unit[2] & _HIDES_EARLIER_PICTURES
                is_refresh = kind in syntax.refreshes and not hides
        news = own
        if packet.has_sidedata("new_extradata"):
            news = own | {bytes(packet.get_sidedata("new_extradata"))}
        self.latest = news if news and news != self.latest else self.latest
        if not news <= self.parameters:
            is_full = len(self.parameters) >= _MOST_PARAMETERS
            self.parameters = frozenset([b"", *news] if is_full else self.parameters | news)
        # A new decoder knows only the header and this packet.
        return bool(is_refresh) and own == self.parameters and not self._is_broken

    def _with_lengths(self, data: memoryview) -> Iterator[memoryview]:
        end = 0
        while (start := end + self._length_size) < len(data):
            end = start + int.from_bytes(data[end:start])
            self._is_broken |= end > len(data)
            if len(unit := data[start:end]) > 2:
                yield unit

    def _with_codes(self, data: memoryview) -> Iterator[memoryview]:
        """Up to the first slice, since finding that one's end would mean reading all of it."""
        syntax, code = self._syntax, _START_CODE.search(data)
        while code and (start := code.end()) + 2 < len(data):
            is_slice = (data[start] >> syntax.shift & syntax.mask) in syntax.slices
            code = None if is_slice else _START_CODE.search(data, start)
            if len(unit := data[start : code.start() if code else None]) > 2:
                yield unit


@dataclass(eq=False)
class Segment:
    parameters: frozenset[bytes]
    is_whole: bool = False  # its end was found in its first stretch
    is_reusable: bool = True
    decoder: PooledDecoder | None = None
    held: int = 0  # packets that were sent and not yet collected


@dataclass
class Chunk:
    piece: Segment
    packets: list[Packet] = field(default_factory=list)
    is_last: bool = False


class Segmenter:
    def __init__(self, stream: av.VideoStream, source: Iterator[Packet]) -> None:
        self._index = stream.index
        self._cuts = CutScanner(stream.codec_context.name, stream.codec_context.extradata)
        self._source: Iterator[Packet] | None = source
        self._fault: av.FFmpegError | None = None
        self._ahead: deque[Packet] = deque()  # of all tracks
        self._reading: Chunk | None = None
        self._unsent: deque[Chunk] = deque()

    @property
    def has_chunks(self) -> bool:
        """Or may yet find some."""
        return bool(self._unsent or self._source)

    def peek(self) -> Chunk | None:
        if not self._unsent and self._source:
            self._read_stretch()
        return self._unsent[0] if self._unsent else None

    def take(self) -> Chunk:
        return self._unsent.popleft()

    def packets(self) -> Iterator[Packet]:
        """Those of the source, in their order."""
        while self._ahead or self._source:
            if self._ahead:
                yield self._ahead.popleft()
            else:
                self._read_stretch()
        if self._fault:
            raise self._fault

    def _read_stretch(self) -> None:
        """Up to the next cut, or as far as the limits allow."""
        assert self._source
        is_from_its_start = self._reading is None or self._reading.piece.decoder is None
        count, byte_count = 0, 0
        for _ in range(_MOST_PACKETS):
            try:
                packet = next(self._source, None)
            except av.FFmpegError as error:
                packet, self._fault = None, error
            if packet is None:
                self._source = None
                return self._end_piece(is_from_its_start)
            self._ahead.append(packet)
            byte_count += packet.size
            if packet.size and packet.stream_index == self._index:
                count += 1
                if self._add(packet, count >= _SHORTEST_PIECE, is_from_its_start):
                    return None
            if count == _LONGEST_STRETCH or byte_count > _MOST_BYTES:
                break
        if self._reading and self._reading.packets:
            self._end_chunk()
        return None

    def _add(self, packet: Packet, may_cut: bool, is_whole: bool) -> bool:
        """Returns whether it starts a piece that follows another."""
        before = self._cuts.latest
        is_cut = self._cuts.allow(packet) and may_cut
        if is_cut:
            self._end_piece(is_whole)
        if self._reading is None:
            self._reading = Chunk(Segment(self._cuts.parameters))
        elif self._cuts.latest is not before:
            self._reading.piece.is_reusable = False
            self._end_chunk()  # a chunk has one pixel aspect
        elif len(self._reading.packets) == CHUNK:
            self._end_chunk()
        self._reading.packets.append(packet)
        return is_cut

    def _end_chunk(self) -> None:
        assert self._reading
        self._unsent.append(self._reading)
        self._reading = Chunk(self._reading.piece)

    def _end_piece(self, is_whole: bool) -> None:
        if self._reading:
            self._reading.is_last, self._reading.piece.is_whole = True, is_whole
            self._unsent.append(self._reading)
        self._reading = None
