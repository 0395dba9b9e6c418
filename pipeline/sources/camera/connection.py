"""One connection to a camera, read by a thread of its own.

FFmpeg cannot be interrupted from outside. With the reading apart, a camera can keep its deadlines
and stop at once, and the time of a packet's arrival does not depend on the decoder.
"""

import errno
import math
import re
import threading
import time
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard

from pipeline.errors import SourceError, reason
from pipeline.media import native
from pipeline.media.containers import LENIENT_TAGS, choose_video, fraction, is_bare, rate_of
from pipeline.media.packets import Packet, with_prefix
from pipeline.media.stream_copy import StreamCopy, Tap
from pipeline.media.timing import DEFAULT_RATE
from pipeline.runtime.queues import Channel, Closed
from pipeline.sources.camera.address import SEGMENT_WAIT_S, Address
from pipeline.sources.camera.login import unanswerable_login
from pipeline.sources.pacing import SegmentPacer
from pipeline.sources.parallel import nal

_BACKLOG_PACKETS = 256
_JOIN_TIMEOUT_S = 0.5
_HIGHEST_RATE = 240
_LONGEST_GOP_S = 50
REFUSED = "the user or password was refused"
_FAULTS: dict[type[Exception], str] = {
    av.HTTPUnauthorizedError: REFUSED,
    av.HTTPForbiddenError: REFUSED,
    av.HTTPNotFoundError: "the server has no stream at that path",
    av.InvalidDataError: "it sent no video that can be read",
    av.ExitError: "it did not answer in time",
    TimeoutError: "it did not answer in time",
    ConnectionRefusedError: "nothing listens at that address",
    EOFError: "the stream ended",
}


class ConnectionLostError(Exception):
    """A connection failed. The message is the cause, and never holds the URL."""


class VideoInfo(NamedTuple):
    """The video stream that a connection found, and how it is delivered."""

    decoder: av.VideoCodecContext
    time_base: Fraction
    rate: Fraction
    pixel_aspect: Fraction | None
    has_timestamps: bool
    is_finite: bool  # a file on a web server, which waits for us
    is_segmented: bool
    crop: tuple[int, int, int, int]
    extradata: bytes | None


class Connection:
    """Opens and demuxes a camera on a thread, and queues its packets with their arrival times."""

    def __init__(
        self,
        address: Address,
        timeout_s: float,
        tap: Tap | None = None,
        *,
        watched: bool,
        wants_keyframes: bool = False,
    ) -> None:
        self._tap = tap
        self.wants_keyframes, self._is_watched = wants_keyframes, watched
        self.is_gradual = False  # it uses intra refresh, so no packet can be left out
        self._progress = np.zeros(2, np.int64)  # the packets passed over, and whether to stop
        self._gop_read, self._gop_taken, self._gop_unwanted = 0, 0, -1  # by number
        self._timeout_s = timeout_s
        self._opened: Channel[VideoInfo] = Channel(1)
        self._packets: Channel[tuple[Packet, float, int]] = Channel(_BACKLOG_PACKETS)
        self._closing = threading.Event()
        self._fault: str | None = None
        self.may_retry_at_once = False  # the address now has another way to connect
        self._reader = threading.Thread(
            target=self._read, args=[address, watched], name="camera-reader", daemon=True
        )
        self._reader.start()

    @property
    def is_reading(self) -> bool:
        return self._reader.is_alive()

    @property
    def is_keyframes_only(self) -> bool:
        return self.wants_keyframes and not self.is_gradual

    def video(self) -> VideoInfo:
        try:
            return self._opened.get(2 * self._timeout_s)
        except TimeoutError:
            raise ConnectionLostError(_FAULTS[TimeoutError]) from None
        except Closed:
            raise ConnectionLostError(self._fault or _FAULTS[EOFError]) from None

    def next_packet(self) -> tuple[Packet, float, int] | None:
        """With the time of its arrival, and how many were passed over before. None at the end."""
        for _ in range(math.ceil(_LONGEST_GOP_S / self._timeout_s)):
            passed = self._progress.item(0)
            try:
                item = self._packets.get(self._timeout_s)
            except TimeoutError:
                if passed == self._progress.item(0):
                    raise ConnectionLostError(
                        f"it sent nothing for {self._timeout_s:g} s"
                    ) from None
            except Closed:
                if self._fault:
                    raise ConnectionLostError(self._fault) from None
                return None
            else:
                self._gop_taken += item[0].is_keyframe
                return item
        raise ConnectionLostError(f"it sent no keyframe for {_LONGEST_GOP_S} s")

    def skip_rest_of_gop(self) -> None:
        """That of the packet taken last. Some of its packets may come all the same."""
        self._gop_unwanted = self._gop_taken

    def interrupt(self) -> None:
        self._closing.set()
        self._progress[1] = 1
        self._opened.abort()
        self._packets.abort()

    def close(self) -> None:
        """A reader that waits for a silent server is left to end by its own deadline."""
        self.interrupt()
        self._packets.drain()
        self._reader.join(_JOIN_TIMEOUT_S)

    def _read(self, address: Address, watched: bool) -> None:
        # Every exception of PyAV's holds the URL, so none may leave this thread.
        container = None
        try:
            with suppress(Closed), self._open(address, watched) as container:
                self._demux(container, address)
        except SourceError:
            self._fault = "it has no video that can be decoded"
        except Exception as error:
            known = (fault for kind, fault in _FAULTS.items() if isinstance(error, kind))
            is_plain = getattr(error, "strerror", None)
            self._fault = next(known, reason(error) if is_plain else type(error).__name__)
            if address.protocol == "rtmp" and getattr(error, "errno", None) == errno.EIO:
                self._fault = "the server hung up, as it does for a wrong path or login"
            if container is None and not self._closing.is_set():
                self._look_into(address, error)
        finally:
            self._opened.close()
            self._packets.close()

    def _open(self, address: Address, watched: bool, as_hls: bool = False) -> InputContainer:
        arguments = address.arguments(
            self._timeout_s, watched=watched, with_sound=bool(self._tap), as_hls=as_hls
        )
        try:
            container: InputContainer = av.open(mode="r", **arguments, **LENIENT_TAGS)
        except av.FFmpegError as error:
            has_another_format = address.asks_for_mjpeg or (address.may_hide_hls and not as_hls)
            if not (error.errno == errno.EINVAL and has_another_format):
                raise
            address.asks_for_mjpeg = False
            return self._open(address, watched, address.may_hide_hls)
        return container

    def _look_into(self, address: Address, error: Exception) -> None:
        """FFmpeg's word for why it could not connect may be misleading."""
        if self._fault == REFUSED and address.url:
            self.may_retry_at_once = address.try_other_spelling()
            self._fault = unanswerable_login(address.url) or REFUSED
        elif (
            address.tls and not isinstance(error, TimeoutError) and (fault := address.tls.explain())
        ):
            self._fault = fault

    def _demux(self, container: InputContainer, address: Address) -> None:
        stream, kind = choose_video(address.name, container), container.format.name
        rate = rate_of(stream)
        rate = rate if rate <= _HIGHEST_RATE else DEFAULT_RATE
        video = VideoInfo(
            stream.codec_context,
            fraction(stream.time_base) or 1 / rate,
            rate,
            fraction(stream.sample_aspect_ratio),
            has_timestamps=not is_bare(container) and "jpeg" not in kind,
            is_finite=address.protocol == "http" and _has_an_end(container, rate),
            is_segmented=kind == "hls",
            crop=native.stated_crop(stream),
            extradata=stream.codec_context.extradata,
        )
        pacer, sound, take = None, None, None
        if self._tap and not video.is_finite:
            # Of an HLS stream's many, the one in this rendition.
            sounds = container.streams.audio
            sound = min(sounds, key=lambda s: abs(s.index - stream.index - 0.5), default=None)
            take = StreamCopy(stream, sound, has_timestamps=video.has_timestamps)
            tapped = self._tap(take)
        if video.is_segmented:
            self._timeout_s = max(self._timeout_s, SEGMENT_WAIT_S)
            if not video.is_finite:  # seconds of video come at once
                pacer = SegmentPacer(video.time_base, rate, self._closing)
            for other in container.streams:  # or every rendition would be downloaded
                other.discard = Discard.default if other in (stream, sound) else Discard.all
        self._opened.put(video)
        if address.may_bypass_pyav and not self._is_watched and native.can_demux_live():
            may_skip = (lambda: False) if take else self._wants_a_keyframe  # a take needs them all
            packets = native.demux_live(container, stream, may_skip, self._progress)
        else:
            packets = native.demux(container, list(container.streams))
        counted, codec = 0, stream.codec_context.name
        units = nal.UnitReader(codec, video.extradata) if codec in nal.CODECS else None
        for packet in packets:
            if self._closing.is_set():
                return
            is_video = packet.size and packet.stream_index == stream.index
            if pacer and is_video:
                pacer.wait_for(packet)
            arrived = time.monotonic()
            if take and packet.size and (copied := take.copy(packet, arrived)):
                tapped(copied)
            if not is_video:
                continue
            if packet.is_keyframe and units and not self.is_gradual:
                self.is_gradual = units.starts_a_gradual_refresh(packet)
            if self.is_keyframes_only and not packet.is_keyframe:
                self._progress[0] += 1
                continue
            # A local camera's packets point into the driver's buffers, which closing it unmaps.
            packet = with_prefix(b"", packet) if address.device else packet
            passed = self._progress.item(0) - counted
            self._gop_read += packet.is_keyframe
            self._packets.put((packet, arrived, passed))
            counted += passed

    def _wants_a_keyframe(self) -> bool:
        return self.is_keyframes_only or self._gop_unwanted == self._gop_read


def _has_an_end(container: InputContainer, rate: Fraction) -> bool:
    is_one_file = not re.search("hls|jpeg|image|_pipe", container.format.name)
    return (container.duration or 0) * rate > av.time_base or (
        is_one_file and (container.size or 0) > 0
    )
