"""Reads a file's packets ahead, and sorts them into pieces, and those into chunks."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import av

from pipeline.packets import Packet
from pipeline.sources.cuts import Cuts
from pipeline.sources.decoder import Decoder

CHUNK = 20  # packets that go to a decoder's thread together
_SHORTEST_PIECE = 32
# A piece with no cut within these limits goes on, a stretch at a time, on one NVDEC decoder.
_LONGEST_STRETCH, _MOST_PACKETS, _MOST_BYTES = 320, 4096, 32 << 20


@dataclass(eq=False)
class Piece:
    parameters: frozenset[bytes]
    is_whole: bool = False  # its end was found in its first stretch
    is_reusable: bool = True
    decoder: Decoder | None = None
    held: int = 0  # packets that were sent and not yet collected


@dataclass
class Chunk:
    piece: Piece
    packets: list[Packet] = field(default_factory=list)
    is_last: bool = False


class Splitter:
    def __init__(self, stream: av.VideoStream, source: Iterator[Packet]) -> None:
        self._index = stream.index
        self._cuts = Cuts(stream.codec_context.name, stream.codec_context.extradata)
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
            self._reading = Chunk(Piece(self._cuts.parameters))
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
