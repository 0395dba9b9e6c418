"""Cuts H.264 and HEVC into segments of whole GOPs, which decode alike on any decoder."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import av

from pipeline.media.packets import Packet
from pipeline.sources.parallel.pool import PooledDecoder

CHUNK_PACKETS = 20  # packets that go to a decoder's thread together
_SHORTEST_SEGMENT = 32
# Of one read ahead. A segment with no cut within these limits goes on, on one NVDEC decoder.
_MOST_VIDEO_PACKETS, _MOST_PACKETS, _MOST_BYTES = 320, 4096, 32 << 20


class _NalSyntax(NamedTuple):
    """How a codec's NAL units are told apart."""

    shift: int  # of the unit's type, in its first byte
    mask: int
    slices: range
    idr: tuple[int, ...]  # nothing after one refers to anything before
    parameter_sets: tuple[int, ...]
    length_size_at: int  # in avcC or hvcC


CODECS = {
    "h264": _NalSyntax(0, 0x1F, range(1, 6), (5,), (7, 8, 13, 15), 4),
    "hevc": _NalSyntax(1, 0x3F, range(32), (19, 20), (32, 33, 34), 21),
}
_START_CODE = re.compile(b"\0\0\1")
_HIDES_EARLIER_PICTURES = 0x40  # HEVC's no_output_of_prior_pics_flag
_BROKEN_LINKS = (16, 17, 18)  # HEVC's BLA: a splice, after which some pictures are left out
_MOST_PARAMETER_SETS = 32


class CutScanner:
    """Finds the IDR packets at which a new decoder can start, by reading NAL unit headers.

    A keyframe alone is not enough: in an open GOP, later pictures refer to earlier ones.
    """

    def __init__(self, codec: str, extradata: bytes | None) -> None:
        # Each of these two is replaced when it changes, and never changed in place.
        self.parameter_sets: frozenset[bytes] = frozenset()  # all that came inside the stream
        self.latest: set[bytes] = set()  # of the last packet that had any
        self._is_broken = False
        self._syntax, self._is_hevc = CODECS[codec], codec == "hevc"
        extradata, at = extradata or b"", self._syntax.length_size_at
        has_lengths = len(extradata) > at and not extradata.startswith((b"\0\0\1", b"\0\0\0\1"))
        self._length_size = (extradata[at] & 3) + 1 if has_lengths else 0

    def can_cut_at(self, packet: Packet) -> bool:
        """Whether a segment may start with this packet. Call it for each, in order."""
        syntax, own, is_idr = self._syntax, set(), None
        data, self._is_broken = memoryview(packet), packet.is_corrupt
        for unit in (
            self._length_prefixed_units(data) if self._length_size else self._annex_b_units(data)
        ):
            kind = unit[0] >> syntax.shift & syntax.mask
            if kind in syntax.parameter_sets:
                own.add(bytes(unit).rstrip(b"\0"))
            elif kind in syntax.slices and is_idr is None:
                hides = self._is_hevc and unit[2] & _HIDES_EARLIER_PICTURES
                is_idr = kind in syntax.idr and not hides
        news = own
        if packet.has_sidedata("new_extradata"):
            news = own | {bytes(packet.get_sidedata("new_extradata"))}
        self.latest = news if news and news != self.latest else self.latest
        if not news <= self.parameter_sets:
            is_full = len(self.parameter_sets) >= _MOST_PARAMETER_SETS
            self.parameter_sets = frozenset([b"", *news] if is_full else self.parameter_sets | news)
        # A new decoder knows only the extradata and this packet.
        return bool(is_idr) and own == self.parameter_sets and not self._is_broken

    def inspect(self, packet: Packet) -> tuple[list[bytes], bool]:
        """Its parameter sets, and whether it adds exactly one picture to a decoder's output."""
        syntax, data, self._is_broken = self._syntax, memoryview(packet), False
        units = self._length_prefixed_units if self._length_size else self._annex_b_units
        parameter_sets, has_slice, drops_others = [], False, False
        for unit in units(data):
            kind = unit[0] >> syntax.shift & syntax.mask
            if kind in syntax.parameter_sets:
                parameter_sets.append(bytes(unit).rstrip(b"\0"))
            has_slice |= kind in syntax.slices
            hides = kind in syntax.idr and unit[2] & _HIDES_EARLIER_PICTURES
            drops_others |= self._is_hevc and bool(hides or kind in _BROKEN_LINKS)
        return parameter_sets, has_slice and not (drops_others or self._is_broken)

    def _length_prefixed_units(self, data: memoryview) -> Iterator[memoryview]:
        end = 0
        while (start := end + self._length_size) < len(data):
            end = start + int.from_bytes(data[end:start])
            self._is_broken |= end > len(data)
            if len(unit := data[start:end]) > 2:
                yield unit

    def _annex_b_units(self, data: memoryview) -> Iterator[memoryview]:
        """Up to the first slice, since finding that one's end would mean reading all of it."""
        syntax, code = self._syntax, _START_CODE.search(data)
        while code and (start := code.end()) + 2 < len(data):
            is_slice = (data[start] >> syntax.shift & syntax.mask) in syntax.slices
            code = None if is_slice else _START_CODE.search(data, start)
            if len(unit := data[start : code.start() if code else None]) > 2:
                yield unit


@dataclass(eq=False)
class Segment:
    """The packets from one cut to the next, which a single decoder takes."""

    parameter_sets: frozenset[bytes]
    is_whole: bool = False  # its end was found in the first read ahead
    is_reusable: bool = True  # its decoder is, unless the parameter sets changed on the way
    decoder: PooledDecoder | None = None
    held: int = 0  # packets that were sent and not yet collected


@dataclass
class Chunk:
    """A few packets of a segment: one task for its decoder's thread."""

    segment: Segment
    packets: list[Packet] = field(default_factory=list)
    is_last: bool = False


class Segmenter:
    """Reads ahead in a file, and groups its video packets into segments and chunks."""

    def __init__(self, stream: av.VideoStream, source: Iterator[Packet]) -> None:
        self._index = stream.index
        self._scanner = CutScanner(stream.codec_context.name, stream.codec_context.extradata)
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
            self._read_ahead()
        return self._unsent[0] if self._unsent else None

    def take(self) -> Chunk:
        return self._unsent.popleft()

    def packets(self) -> Iterator[Packet]:
        """Those of the source, in their order."""
        while self._ahead or self._source:
            if self._ahead:
                yield self._ahead.popleft()
            else:
                self._read_ahead()
        if self._fault:
            raise self._fault

    def _read_ahead(self) -> None:
        """Up to the next cut, or as far as the limits allow."""
        assert self._source
        is_from_its_start = self._reading is None or self._reading.segment.decoder is None
        count, byte_count = 0, 0
        for _ in range(_MOST_PACKETS):
            try:
                packet = next(self._source, None)
            except av.FFmpegError as error:
                packet, self._fault = None, error
            if packet is None:
                self._source = None
                return self._end_segment(is_from_its_start)
            self._ahead.append(packet)
            byte_count += packet.size
            if packet.size and packet.stream_index == self._index:
                count += 1
                if self._add(packet, count >= _SHORTEST_SEGMENT, is_from_its_start):
                    return None
            if count == _MOST_VIDEO_PACKETS or byte_count > _MOST_BYTES:
                break
        if self._reading and self._reading.packets:
            self._end_chunk()
        return None

    def _add(self, packet: Packet, may_cut: bool, is_whole: bool) -> bool:
        """Returns whether it starts a segment that follows another."""
        before = self._scanner.latest
        is_cut = self._scanner.can_cut_at(packet) and may_cut
        if is_cut:
            self._end_segment(is_whole)
        if self._reading is None:
            self._reading = Chunk(Segment(self._scanner.parameter_sets))
        elif self._scanner.latest is not before:
            self._reading.segment.is_reusable = False
            self._end_chunk()  # a chunk has one pixel aspect
        elif len(self._reading.packets) == CHUNK_PACKETS:
            self._end_chunk()
        self._reading.packets.append(packet)
        return is_cut

    def _end_chunk(self) -> None:
        assert self._reading
        self._unsent.append(self._reading)
        self._reading = Chunk(self._reading.segment)

    def _end_segment(self, is_whole: bool) -> None:
        if self._reading:
            self._reading.is_last, self._reading.segment.is_whole = True, is_whole
            self._unsent.append(self._reading)
        self._reading = None
