"""The seconds around alerts: from a ring of a camera's packets, or cut out of a file."""

import math
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import av

from pipeline.errors import SourceError, reason
from pipeline.media import native, recorders
from pipeline.media.containers import is_bare, open_video
from pipeline.media.stream_copy import CopiedPacket, StreamCopy
from pipeline.outputs.recording.files import CopyFile

_LONGEST_CLIP_S = 180.0
_LATEST_RESULT_S = 10.0  # after its packet. The ring is this much longer than a clip needs
_MOST_RING_BYTES = 64 << 20
_SILENT_S = 3.0


class Span(NamedTuple):
    """The settings for a clip's length, by their own names."""

    clip_before: float
    clip_after: float


class Clips:
    """Those of one stream. `ask` is called by the steps, and all else by the writer."""

    def __init__(self, span: Span, make: Callable[[float], CopyFile]) -> None:
        """`make` names a clip for an alert at a time since 1970."""
        self._span, self._make = span, make
        self._open: list[CopyFile] = []
        self._lock = threading.Lock()

    def ask(self, moment: float, epoch_s: float) -> str:
        """The name of the clip that will hold this moment."""
        start, end = moment - self._span.clip_before, moment + self._span.clip_after
        with self._lock:
            clip = self._open[-1] if self._open else None
            if (
                not clip
                or not clip.start <= start <= clip.end
                or end - clip.start > _LONGEST_CLIP_S
            ):
                self._open.append(clip := self._make(epoch_s))
                clip.start = start
            clip.end = end
            return clip.name

    def _due(self, now: float) -> list[CopyFile]:
        """Those that have ended by then. They take no more alerts."""
        with self._lock:
            due = [clip for clip in self._open if clip.end < now]
            self._open = [clip for clip in self._open if clip not in due]
        return due


class _Stretch(Clips):
    """A camera's packets from a keyframe to the next break, and the clips cut from them."""

    def __init__(self, span: Span, make: Callable[[float], CopyFile], began: float) -> None:
        super().__init__(span, make)
        self.began = self.last_at = began
        self.byte_count = 0
        self._gops: deque[list[CopiedPacket]] = deque()

    def take(self, packets: list[CopiedPacket], now: float) -> None:
        for copied in packets:
            self.last_at = copied.arrived
            if copied.is_keyframe:
                self._gops.append([])
            if self._gops:
                self._gops[-1].append(copied)
                self.byte_count += copied.packet.size
        for clip in list(self._open):
            if clip.has_begun:
                clip.write(packets)
            elif self._gops:
                self._begin(clip)
        # One that has ended is written on for a moment, in case an alert is still on its way.
        self.close(self.last_at - 0.5 if packets else now - _SILENT_S)
        oldest = now - self._span.clip_before - _LATEST_RESULT_S
        while self.byte_count > _MOST_RING_BYTES or (
            len(self._gops) > 1 and self._gops[1][0].arrived <= oldest
        ):
            self.byte_count -= sum(copied.packet.size for copied in self._gops.popleft())

    def close(self, ended_by: float = math.inf) -> None:
        for clip in self._due(ended_by):
            if not clip.has_begun:
                self._begin(clip)
            clip.close()

    def _begin(self, clip: CopyFile) -> None:
        """From the last keyframe that is early enough, also by the camera's own clock."""
        gops, moment = list(self._gops), clip.start + self._span.clip_before
        first_at = gops[0][0].arrived if gops else math.inf
        if first_at > moment + 1e-3:
            clip.report("the video of an alert was not at hand for its clip")
        if first_at <= clip.end + 1e-3:
            videos = [copied for gop in gops for copied in gop if copied.is_video]
            shown = min(videos, key=lambda copied: abs(copied.arrived - moment)).time
            start = shown - self._span.clip_before
            first = max((i for i, gop in enumerate(gops) if gop[0].time <= start), default=0)
            clip.write([copied for gop in gops[first:] for copied in gop])


class CameraClips:
    """Times are those at which packets arrived.

    An alert may come after a break that follows its frame, or before the writer has seen the
    break that precedes it. So the reader marks the breaks, and the frame's time picks a stretch.
    """

    def __init__(self, span: Span, make: Callable[[float], CopyFile]) -> None:
        self._span, self._make = span, make
        self._forgotten = _Stretch(span, make, -math.inf)  # its clips are reported as missing
        self._stretches: dict[int, _Stretch] = {}
        self._lock = threading.Lock()

    def begin(self, stretch: int, arrived: float) -> None:
        """The reader calls it before the first frame is decoded. The numbers rise."""
        with self._lock:
            self._stretches[stretch] = _Stretch(self._span, self._make, arrived)

    def ask(self, moment: float, epoch_s: float) -> str:
        with self._lock:
            earlier = (own for own in reversed(self._stretches.values()) if own.began <= moment)
            return next(earlier, self._forgotten).ask(moment, epoch_s)

    def take(self, stretch: int, packets: list[CopiedPacket], now: float) -> None:
        if own := self._stretches.get(stretch):
            own.take(packets, now)

    def finish_before(self, stretch: int, now: float) -> None:
        """Those have had all their packets. They stay a while, as their frames may still alert."""
        with self._lock:
            ended = {number: own for number, own in self._stretches.items() if number < stretch}
            byte_count = 0
            for number, own in reversed(ended.items()):
                byte_count += own.byte_count
                if (
                    byte_count > _MOST_RING_BYTES
                    or now - own.last_at > _LATEST_RESULT_S + _SILENT_S
                ):
                    del self._stretches[number]
        for own in (self._forgotten, *ended.values()):
            own.close()


class FileClips(Clips):
    """Times are the file's own. It can be read again, so it needs no ring."""

    def __init__(self, span: Span, make: Callable[[float], CopyFile], path: str) -> None:
        super().__init__(span, make)
        self._path = path
        self.time = self.origin = 0.0  # of the last frame; and time 0, in seconds since 1970

    def write(self, *, is_over: bool) -> None:
        for clip in self._due(math.inf if is_over else self.time - self._span.clip_before):
            try:
                self._copy(clip)
            except (SourceError, av.FFmpegError) as error:
                clip.report(reason(error).rstrip("."))
            clip.close()

    def _copy(self, clip: CopyFile) -> None:
        container, video = open_video(self._path)
        with container:
            sounds, unit = container.streams.audio[:1], video.time_base or 0
            zero = float((video.start_time or 0) * unit)
            if is_bare(container):
                raise SourceError("a file without timestamps gives no clips")
            copy = StreamCopy(video, sounds[0] if sounds else None, has_timestamps=True)
            # Some formats seek past the keyframe, so it is sought from well before.
            if clip.start > _LATEST_RESULT_S and recorders.can_jump(video):
                container.seek(round((zero + clip.start - _LATEST_RESULT_S) * av.time_base))
            held: list[CopiedPacket] = []
            packets = native.demux(container, [video, *sounds])
            for packet in recorders.corrected(packets, video, self._path):
                time = float((packet.pts or packet.dts or 0) * (packet.time_base or 0))
                if not packet.size or not (copied := copy.copy(packet, time)):
                    continue
                if copied.is_keyframe and not clip.has_begun and time - zero <= clip.start:
                    held = []
                if held or clip.has_begun or copied.is_keyframe:
                    held.append(copied)
                if held and copied.is_video and time - zero >= clip.start:
                    clip.write(held, self.origin + held[0].time - zero)
                    held = []
                    if float((packet.dts or packet.pts or 0) * unit) - zero > clip.end:
                        return
