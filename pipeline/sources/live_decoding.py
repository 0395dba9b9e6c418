"""From one connection's packets to frames."""

import logging
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import av

from pipeline.packets import Packet
from pipeline.runtime.ledger import Account
from pipeline.sources import chunks, nvdec
from pipeline.sources.connection import Connection, ConnectionLostError
from pipeline.sources.layouts import Orientation, orientation_of
from pipeline.sources.pacing import Arrivals

if TYPE_CHECKING:
    from pipeline.gpu.device import Gpu

log = logging.getLogger(__name__)

_NVDEC_CODECS = ("h264", "hevc")
_MOST_REPLAYED = 64  # packets
_LONGEST_WITHOUT_PICTURE_S = 60.0  # longer than any camera's wait for a keyframe


def use_threads(decoder: av.VideoCodecContext, threads: int) -> None:
    """Each thread that takes whole frames delays them by one, so only large pictures get any."""
    is_large = decoder.width * decoder.height > 1920 * 1200
    decoder.thread_count, decoder.thread_type = min(threads, 4), "AUTO" if is_large else "SLICE"


class LiveDecoding:
    """The CPU decodes the first picture, which shows whether the stream suits NVDEC."""

    def __init__(
        self,
        connection: Connection,
        account: Account,
        gpu: "Gpu | None",
        threads: int,
        is_stopping: Callable[[], bool],
        seen: deque[int],
    ) -> None:
        """`seen` has the latest packets of earlier connections, and gets this one's."""
        self._seen = seen
        self.video = connection.video()
        self.arrivals = Arrivals(account.health.pass_over)
        self.orientation = Orientation()
        self.decoder = self.video.decoder
        self._connection = connection
        self._account = account
        self._gpu = gpu if self.decoder.name in _NVDEC_CODECS else None
        self._is_stopping = is_stopping
        use_threads(self.decoder, threads)

    def frames(self) -> Iterator[av.VideoFrame]:
        start: list[Packet] | None = []
        pictured_at = time.monotonic()
        while (item := self._connection.next_packet()) and not self._is_stopping():
            packet, arrived = item
            if arrived - pictured_at > _LONGEST_WITHOUT_PICTURE_S and not self.video.is_finite:
                raise ConnectionLostError("it sends video that cannot be decoded")
            if self.video.is_segmented and self._is_replayed(packet, is_at_start=start == []):
                continue
            # A connection starts wherever the camera happens to be.
            if start == [] and not packet.is_keyframe:
                continue
            if not self.video.is_finite and not self.arrivals.admit(packet, arrived, self.decoder):
                continue
            frames = self._decode(packet)
            if start is not None:
                is_fresh = packet.is_keyframe and len(start) > _MOST_REPLAYED // 2
                start = [packet] if is_fresh else [*start[-_MOST_REPLAYED:], packet]
                if frames:
                    frames, start = self._choose_decoder(frames, start), None
            for frame in frames:
                pictured_at = arrived
                if frame.format.name == "cuda" and not nvdec.suits(self.decoder.name, frame):
                    frame = frame.reformat(format="yuv420p")
                yield frame
        if not self._is_stopping():
            yield from self._decode(None)

    def _is_replayed(self, packet: Packet, *, is_at_start: bool) -> bool:
        """A web server goes on offering the last segments of a camera that has died."""
        mark = hash((packet.dts, packet.size, zlib.crc32(memoryview(packet))))
        if is_at_start and mark in self._seen:
            return True
        self._seen.append(mark)
        return False

    def _choose_decoder(
        self, frames: list[av.VideoFrame], start: list[Packet]
    ) -> list[av.VideoFrame]:
        self.orientation = orientation_of(frames[0])
        if not (self._gpu and start[0].is_keyframe and nvdec.suits(self.decoder.name, frames[0])):
            return frames
        with nvdec.STARTING:
            if self._is_stopping():
                return []
            with suppress(av.FFmpegError):
                accelerator = nvdec.accelerator(self._gpu)
                decoder = av.CodecContext.create(self.decoder.name, "r", accelerator)
                assert isinstance(decoder, av.VideoCodecContext)
                decoder.extradata, decoder.thread_count = self.decoder.extradata, 1
                again = [frame for packet in start for frame in decoder.decode(packet)]
                if all(frame.format.name == "cuda" for frame in again):
                    self.decoder = decoder
                    return again
        log.info("NVDEC does not take %s, so the CPU decodes it.", self._account.name)
        return frames

    def _decode(self, packet: Packet | None) -> list[av.VideoFrame]:
        note = self._account.error if self.video.is_finite else self._account.note
        frames, lost = chunks.single(self.decoder, packet)
        if lost:
            note(f"A frame of {self._account.name} could not be decoded.")
        if any(frame.is_corrupt for frame in frames):
            note(f"A frame of {self._account.name} was decoded with errors.")
        return frames
