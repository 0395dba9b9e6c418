"""The seconds around alerts: from a ring of a camera's packets, or cut out of a file."""

import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import av

from pipeline.errors import SourceError, reason
from pipeline.media import native
from pipeline.media.containers import is_bare, open_video
from pipeline.media.takes import Copied, Take
from pipeline.sinks.copies.files import CopyFile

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


class CameraClips(Clips):
    """Times are those at which packets arrived."""

    def __init__(self, span: Span, make: Callable[[float], CopyFile]) -> None:
        super().__init__(span, make)
        self._gops: deque[list[Copied]] = deque()
        self._bytes = 0
        self._before: list[list[Copied]] = []  # up to the last cut: its frames may still alert

    def take(self, packets: list[Copied], now: float) -> None:
        """Packets without a break, of which the first after a `cut` is a keyframe."""
        self._finish_earlier(now)
        for copied in packets:
            if copied.is_keyframe:
                self._gops.append([])
            if self._gops:
                self._gops[-1].append(copied)
                self._bytes += copied.packet.size
        for clip in list(self._open):
            clip.write(packets if clip.has_begun else self._since(clip.start, self._gops))
        # One that has ended is written on for a moment, in case an alert is still on its way.
        for clip in self._due(packets[-1].arrived - 0.5 if packets else now - _SILENT_S):
            self._close(clip)
        oldest = now - self._span.clip_before - _LATEST_RESULT_S
        while self._bytes > _MOST_RING_BYTES or (
            len(self._gops) > 1 and self._gops[1][0].arrived <= oldest
        ):
            self._bytes -= sum(copied.packet.size for copied in self._gops.popleft())

    def cut(self) -> None:
        """What comes next cannot be joined to what has come."""
        for clip in self._due(math.inf) if self._gops else ():
            self._close(clip)
        self._before = list(self._gops) or self._before
        self._gops.clear()
        self._bytes = 0

    def _finish_earlier(self, now: float) -> None:
        if not self._before:
            return
        last = self._before[-1][-1].arrived
        for clip in self._due(last + self._span.clip_after + 1e-3):
            clip.write(self._since(clip.start, self._before))
            clip.close()
        if now - last > _LATEST_RESULT_S + _SILENT_S:
            self._before = []

    def _close(self, clip: CopyFile) -> None:
        if not clip.has_begun:
            clip.write(self._since(clip.start, self._gops))
        if not clip.has_begun:
            clip.report("no keyframe was at hand for a clip")
        clip.close()

    def _since(self, start: float, gops: Sequence[list[Copied]]) -> list[Copied]:
        """From the last keyframe that is early enough, also by the camera's own clock."""
        if not gops:
            return []
        videos = [copied for gop in gops for copied in gop if copied.is_video]
        moment = start + self._span.clip_before
        shown = min(videos, key=lambda copied: abs(copied.arrived - moment)).time
        early = (i for i, gop in enumerate(gops) if gop[0].time <= shown - self._span.clip_before)
        return [copied for gop in list(gops)[max(early, default=0) :] for copied in gop]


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
            take = Take(video, sounds[0] if sounds else None, has_timestamps=True)
            # Some formats seek past the keyframe, so it is sought from well before.
            if clip.start > _LATEST_RESULT_S:
                container.seek(round((zero + clip.start - _LATEST_RESULT_S) * av.time_base))
            held: list[Copied] = []
            for packet in native.demux(container, [video, *sounds]):
                time = float((packet.pts or packet.dts or 0) * (packet.time_base or 0))
                if not packet.size or not (copied := take.copy(packet, time)):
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
