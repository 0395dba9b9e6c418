"""One file on many decoders. To its reader it is a single decoder that happens to be fast.

Pictures are put back in order here, so that timing, damage, tracking and recording cannot differ
from a serial run.
"""

import math
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple

import av

from pipeline.media.native import Outcome
from pipeline.media.packets import Packet
from pipeline.media.uploads import DeviceCopy
from pipeline.sources.parallel.pool import (
    ALIKE_ON_THE_CPU,
    CodecParameters,
    Decoded,
    DecoderPool,
    PooledDecoder,
)
from pipeline.sources.parallel.segments import CHUNK, Chunk, Segment, Segmenter

READ_AHEAD = 2 * CHUNK
_MEMORY_S = 0.2  # of the share of time spent waiting for pictures
_WAITING_FOR_MORE = 0.05
_GROWTH = 4  # decoders, each time that the reader is short of pictures
_AHEAD_OF_THE_CPU = 2  # pieces for each decoder, so that NVDEC need not wait for a slower core


class _Sent(NamedTuple):
    chunk: Chunk
    decoded: Future[Decoded]


class ParallelDecoder:
    """Pass each of its `packets` that holds video to `decode`, and then None."""

    def __init__(
        self,
        stream: av.VideoStream,
        source: Iterator[Packet],
        decoders: DecoderPool,
        picture_bytes: int,
    ) -> None:
        self._splitter = Segmenter(stream, source)
        self.packets = self._splitter.packets()
        codec = stream.codec_context
        self.sample_aspect_ratio: Any = codec.sample_aspect_ratio
        self.is_refused = False  # by NVDEC
        self.used_nvdec = self.used_cpu = False
        self.uploaded: dict[av.VideoFrame, DeviceCopy] = {}  # for the reader to take
        self._decoders = decoders
        self._signature = CodecParameters.of(codec, picture_bytes)
        self._suits_the_cpu = codec.pix_fmt in ALIKE_ON_THE_CPU
        self._sent: deque[_Sent] = deque()
        self._under_way: deque[Segment] = deque()  # begun, and not yet collected to their end
        # Those that still have their decoder, each with its last chunk once that is sent.
        self._borrowers: dict[Segment, Future[Decoded] | None] = {}
        self._outcomes: deque[Outcome] = deque()
        self._rest: Outcome = [], 0  # of the last piece that was collected
        self._width = 1
        self._waiting, self._collected_at = 1.0, time.monotonic()
        decoders.enter(self._signature)

    def decode(self, packet: Packet | None) -> Outcome:
        while not self._outcomes and (self._sent or self._splitter.has_chunks):
            self._collect()
        return self._rest if packet is None else self._outcomes.popleft()

    def close(self) -> None:
        for piece in self._under_way:
            assert piece.decoder
            self._decoders.collected(piece.decoder, piece.held)
            if piece in self._borrowers:
                piece.decoder.forget()
                self._give_back(piece)
        for pictures in (self._under_way, self._sent, self._outcomes, self._rest[0], self.uploaded):
            pictures.clear()
        self._decoders.leave(self._signature)

    def _collect(self) -> None:
        asked_at = time.monotonic()
        self._send()
        if not self._sent:
            return
        chunk, decoded = self._sent.popleft()
        outcomes, rest, self.sample_aspect_ratio, copies = self._wait_for(decoded, asked_at)
        piece = chunk.piece
        assert piece.decoder
        piece.held -= len(chunk.packets)
        self._decoders.collected(piece.decoder, len(chunk.packets))
        if frames := next((frames for frames, _ in (*outcomes, rest) if frames), None):
            self._note_decoder(piece.decoder, frames[0])
        # As a decoder would, hand out a piece's last pictures with the next packet.
        (late, lost), self._rest = self._rest, rest
        self.uploaded = {f: self.uploaded[f] for f in late if f in self.uploaded} | copies
        if outcomes:
            outcomes[0] = late + outcomes[0][0], lost + outcomes[0][1]
        else:
            self._rest = late + rest[0], lost + rest[1]
        self._outcomes += outcomes
        if chunk.is_last:
            self._under_way.popleft()
            if piece in self._borrowers:
                self._give_back(piece)

    def _wait_for(self, decoded: Future[Decoded], asked_at: float) -> Decoded:
        is_late = not decoded.done()
        while not decoded.done() and (ends := set(filter(None, self._borrowers.values()))):
            wait({decoded, *ends}, return_when=FIRST_COMPLETED)
            self._send()
        result, now = decoded.result(), time.monotonic()
        elapsed, self._collected_at = max(now - self._collected_at, 1e-9), now
        weight = 1 - math.exp(-elapsed / _MEMORY_S)
        self._waiting += weight * ((now - asked_at) / elapsed - self._waiting)
        is_short = is_late and self._waiting > _WAITING_FOR_MORE
        if is_short and not self._has_room(self._width):
            self._width = min(self._width + min(self._width, _GROWTH), self._decoders.share)
        return result

    def _note_decoder(self, decoder: PooledDecoder, frame: av.VideoFrame) -> None:
        is_on_device = frame.format.name == "cuda"
        self.used_nvdec |= is_on_device
        self.used_cpu |= not is_on_device
        self.is_refused |= bool(self._decoders.nvdec and not decoder.cores and not is_on_device)

    def _send(self) -> None:
        decoders = self._decoders
        for piece in [piece for piece, end in self._borrowers.items() if end and end.done()]:
            self._give_back(piece)
        width = min(self._width, decoders.share)
        while chunk := self._splitter.peek():
            piece, count = chunk.piece, len(chunk.packets)
            if piece.decoder is None and not self._begin(piece, width):
                return
            assert piece.decoder
            is_extra = piece is not self._under_way[0] or piece.held + count > READ_AHEAD
            # Sending all of a piece costs memory, and is of use only to reach the next.
            if piece.held + count > READ_AHEAD and not (piece.is_whole and width > 1):
                return
            if not decoders.reserve(piece.decoder, count, is_extra=is_extra):
                return
            piece.held += count
            decoded = piece.decoder.submit(chunk.packets, is_last=chunk.is_last)
            self._sent.append(_Sent(self._splitter.take(), decoded))
            # One that is to be destroyed stays, as its memory lasts as long as its pictures.
            self._borrowers[piece] = decoded if chunk.is_last and piece.is_reusable else None

    def _has_room(self, width: int) -> bool:
        """For another piece."""
        has_slow_one = any(piece.decoder and piece.decoder.cores for piece in self._under_way)
        most = _AHEAD_OF_THE_CPU * width if has_slow_one and width > 1 else width
        return len(self._borrowers) < width and len(self._under_way) < most

    def _begin(self, piece: Segment, width: int) -> bool:
        if self._has_room(width):
            piece.decoder = self._decoders.lend(
                self._signature,
                piece.parameters,
                is_extra=bool(self._under_way),
                may_use_cpu=piece.is_whole and self._suits_the_cpu,
            )
        if piece.decoder:
            self._under_way.append(piece)
            self._borrowers[piece] = None
        return piece.decoder is not None

    def _give_back(self, piece: Segment) -> None:
        assert piece.decoder
        del self._borrowers[piece]
        self._decoders.take_back(piece.decoder, is_reusable=piece.is_reusable)
