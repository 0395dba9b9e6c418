"""Finds where to start decoding, so that frames come as they do from the whole file.

A scan predicts the numbers and times. It is checked against a decoder at both ends: on the file's
first frames, and on the keyframe. Where a check fails, decoding starts earlier.
"""

import threading
from bisect import bisect_right
from collections import deque
from contextlib import closing, suppress
from copy import copy
from fractions import Fraction
from itertools import islice

import av
from av.video.frame import PictureType

from pipeline.core.protocols import TIME_SLACK_S
from pipeline.errors import SourceError
from pipeline.media.containers import is_bare, open_video
from pipeline.sources.file.damage import missing_bytes
from pipeline.sources.file.decoding import FileDecoder
from pipeline.sources.file.scanning import LEAD_IN_S, FrameScanner, Gop, Head, can_scan
from pipeline.sources.file.seekpoint import SeekPoint

_HEAD_FRAMES = 5  # enough for a run of B-frames
_KEYFRAMES_TRIED = 3
# Just after a join, the sound that is read may still be that of the recording before.
_AFTER_A_JOIN_S = 1.0


class Seeker:
    """Searches one file for the last keyframe from which all frames at or after `start` follow."""

    def __init__(self, path: str, rate: Fraction, start: float, stopping: threading.Event) -> None:
        self.is_past_the_end = False
        self.interlaced: av.VideoFrame | None = None  # from the file's start, if it is
        self._path, self._rate, self._stopping = path, rate, stopping
        self._start = start - TIME_SLACK_S
        self._candidates: deque[Gop] = deque(maxlen=_KEYFRAMES_TRIED)
        self._byte_offsets: list[tuple[float, int]] = []  # of keyframes, by time
        self._tick = 0.0

    def find(self) -> SeekPoint | None:
        """None if the file has to be decoded from its start, or not at all."""
        if (head := self._decode_head()) is None:
            return None
        self.interlaced = head.interlaced
        # The decoder will meet the same error, and report it.
        with suppress(av.FFmpegError, OSError):
            self._scan(head)
        while self._candidates and not (self.is_past_the_end or self._stopping.is_set()):
            if point := self._try(self._candidates.pop(), head):
                return point
        return None

    def _decode_head(self) -> Head | None:
        container, stream = open_video(self._path)
        with closing(FileDecoder(self._path, container, stream, self._rate)) as decoder:
            if is_bare(container) or not can_scan(stream):
                return None
            frames = [frame for frame, _ in islice(decoder.frames(), _HEAD_FRAMES)]
            timestamps = [t for t in map(decoder.timestamp, frames) if t is not None]
            if len(timestamps) < _HEAD_FRAMES:
                return None
            interlaced = next((frame for frame in frames if frame.interlaced_frame), None)
            return Head(timestamps, decoder.avi_delay, interlaced)

    def _scan(self, head: Head) -> None:
        container, stream = open_video(self._path)
        with container:
            scanner = FrameScanner(self._path, container, stream, self._rate, head)
            self._tick, usable_from = scanner.tick, 0.0
            # Only there can FFmpeg start at any byte, and only there may timestamps repeat.
            seeks_by_byte = container.format.name == "mpegts"
            for gop in scanner.gops(self._start, self._stopping):
                if gop.frames_before and scanner.clock.timelines > gop.clock.timelines:
                    usable_from = gop.clock.time + _AFTER_A_JOIN_S
                if seeks_by_byte and gop.keyframe.pos is not None:
                    self._byte_offsets.append((gop.clock.time, gop.keyframe.pos))
                if gop.is_entry and gop.frames_before and gop.clock.time >= usable_from:
                    self._candidates.append(gop)
        # An AVI's last frames come out of the decoder after its last packet.
        last = scanner.clock.time + (head.avi_delay or 0) * self._tick
        if scanner.has_seen_all and last < self._start:
            self.is_past_the_end = not missing_bytes(self._path)  # which is to be reported

    def _try(self, gop: Gop, head: Head) -> SeekPoint | None:
        point = SeekPoint(
            gop.keyframe,
            gop.timestamp,
            gop.frames_before,
            gop.packets_before,
            gop.clock,
            head.avi_delay,
        )
        for way in (self._with_jump(point), point):
            # A jump may land behind the keyframe, which is then not found.
            with suppress(SourceError):
                frame, timestamp = self._decode_keyframe(way)
                return self._at_frame(way, gop, frame, timestamp) if frame else None
        return None

    def _with_jump(self, point: SeekPoint) -> SeekPoint:
        if (time := point.clock.time - LEAD_IN_S) <= 0:
            return point
        if earlier := bisect_right(self._byte_offsets, time, key=lambda offset: offset[0]):
            return point._replace(jump_byte=self._byte_offsets[earlier - 1][1])
        return point._replace(jump_timestamp=point.timestamp - round(LEAD_IN_S / self._tick))

    def _decode_keyframe(self, point: SeekPoint) -> tuple[av.VideoFrame | None, int | None]:
        """No frame unless it is a sound one: a flag also marks the start of a gradual refresh."""
        container, stream = open_video(self._path)
        with closing(
            FileDecoder(self._path, container, stream, self._rate, seek_point=point)
        ) as decoder:
            frame, _ = next(decoder.frames(), (None, 0))
            if frame is None or decoder.damage or frame.pict_type != PictureType.I:
                return None, None
            return frame, decoder.timestamp(frame)

    def _at_frame(
        self, point: SeekPoint, gop: Gop, frame: av.VideoFrame, timestamp: int | None
    ) -> SeekPoint | None:
        """Moves the point past the frames of an open GOP that are shown before its keyframe."""
        is_expected = timestamp == gop.timestamp or point.avi_delay is not None
        if timestamp is None or not is_expected or gop.timestamps.count(timestamp) != 1:
            return None
        clock, leading = copy(gop.clock), gop.timestamps.index(timestamp)
        for earlier in gop.timestamps[:leading]:
            clock.advance(earlier)
        # The deinterlacer needs the frame before the first that is wanted.
        last_lost = copy(clock).advance(timestamp) if frame.interlaced_frame else clock.time
        if last_lost >= self._start:
            return None
        frames_before = gop.frames_before + leading
        return point._replace(timestamp=timestamp, frames_before=frames_before, clock=clock)
