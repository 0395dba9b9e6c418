"""Finds the segments of one camera that lie between two times, and the gaps between them."""

import logging
import math
import os
import re
import time
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from pipeline.config.text import seconds_in
from pipeline.config.times import Zone
from pipeline.core.pictures import Size
from pipeline.errors import InputError, SourceError, reason
from pipeline.media.containers import creation_time, open_video, rate_of
from pipeline.outputs.recording.folder import mark_of
from pipeline.outputs.recording.sweeper import tags_in

log = logging.getLogger(__name__)

_NAME = re.compile(r"(.+)-([0-9]{8}T[0-9]{6}Z)(?:_([0-9]+))?\.(?:mkv|mov)")
_SHORTEST_GAP_S = 1.5  # a segment's start is when its first packet came, which may be late
_LONGEST_CARD_S = 60.0
_END_S, _ROUNDING_S = 1.0, 0.5  # of a file's stated length: what is read, and how far it may be off
_ON_DISK_AFTER_S = 3.0
_MOST_CAMERAS_NAMED = 5
_SUFFIXES = (".mkv", ".mov")
_NAME_ROUNDS_S = 1.0  # it has only whole seconds


class NoSegmentsError(InputError):
    """A folder holds no recordings."""


class Segment(NamedTuple):
    """One file of a recording."""

    path: Path
    name: str  # that it was given, and by which results name it
    start: float  # in seconds since 1970
    seconds: float
    period: float  # of its frames
    codec: str
    size: Size
    header: bytes | None  # the codec's
    sound: tuple[object, ...] | None  # equal for sound that fits into one track


class Part(NamedTuple):
    """What is wanted of a segment, in its own time."""

    segment: Segment
    since_s: float
    until_s: float


class Gap(NamedTuple):
    """A time of which nothing is recorded, in seconds since 1970."""

    start: float
    end: float

    @property
    def card_s(self) -> float:
        """How long a joined video shows it."""
        return min(self.end - self.start, _LONGEST_CARD_S)

    @property
    def card_times(self) -> list[float]:
        """When the pictures of its card are shown."""
        count = max(2, round(self.card_s))
        return [self.card_s * place / count for place in range(count)]

    def described(self, zone: Zone) -> str:
        start, end = (datetime.fromtimestamp(round(moment), zone) for moment in self)
        day = f"{end:%Y-%m-%d} " * (end.date() != start.date())
        return f"{start:%Y-%m-%d %H:%M:%S} to {day}{end:%H:%M:%S}"


class _Entry(NamedTuple):
    """A segment as its name tells."""

    start: float
    number: int
    name: str
    file: str  # its name now


class Catalogue:
    """The segments in one camera's folder. One that was renamed is known by its tags."""

    def __init__(self, folder: Path, *, follows_links: bool = True) -> None:
        # A folder may hold 100,000, so nothing here opens a file that has its first name.
        try:
            with os.scandir(folder) as listing:
                files = [
                    own.name
                    for own in listing
                    if own.name.lower().endswith(_SUFFIXES)
                    and (follows_links or not own.is_symlink())
                ]
        except OSError as error:
            raise InputError(f"Cannot read the recordings {folder}: {reason(error)}.") from None
        named = list(filter(None, map(_NAME.fullmatch, files)))
        stems = Counter(match[1] for match in named)
        usual = (
            folder.name if folder.name in stems else max(stems, key=stems.__getitem__, default="")
        )
        matches = {match[0]: (match, match[0]) for match in named if match[1] == usual}
        for file in sorted(file for file in files if file not in matches):
            if match := _NAME.fullmatch(_first_name(folder / file)):
                matches.setdefault(match[0], (match, file))
        self._folder = folder
        self._entries = sorted(filter(None, (_entry(*own) for own in matches.values())))
        if not self._entries:
            raise NoSegmentsError(f"{folder} holds no segments of --record.{_advice_for(folder)}")
        self.camera, *others = sorted({match[1] for match, _ in matches.values()})
        if others:
            raise InputError(
                f"{folder} has segments of {self.camera} and of {others[0]}. "
                "Give each camera a folder of its own."
            )

    @property
    def paths(self) -> list[Path]:
        return [self._folder / entry.file for entry in self._entries]

    @property
    def starts(self) -> tuple[float, float]:
        """Of the first and the last segment."""
        return self._entries[0].start, self._entries[-1].start

    def between(
        self, since: float | None, until: float | None, on_fault: Callable[[str], None]
    ) -> list[Part | Gap]:
        """None is where the recordings begin or end. An unreadable segment counts as a gap."""
        first, last = since or 0.0, until or float("inf")
        pieces: list[Part | Gap] = []
        reached, slack = since, _SHORTEST_GAP_S
        for segment in self._opened(self._places_between(first, last), on_fault):
            end, slack = segment.start + segment.seconds, _SHORTEST_GAP_S + segment.period
            if end <= first + segment.period / 2 or segment.start >= last:
                continue
            if reached is not None and segment.start - reached > slack:
                pieces.append(Gap(reached, segment.start))
            if pieces and reached is not None and reached - segment.start > slack:
                log.warning(
                    "%s overlaps the segment before, as if a clock was set back. Both are shown.",
                    segment.path,
                )
            pieces.append(Part(segment, max(0.0, first - segment.start), last - segment.start))
            reached = end
        if until and reached and pieces:
            until = min(until, time.time() - _ON_DISK_AFTER_S)
            pieces += [Gap(reached, until)] * (until - reached > slack)
        return pieces

    def first_part(self, since: float) -> Part | None:
        """The rest of the segment that has this moment, or else the next segment."""
        for segment in self._opened(self._places_between(since, math.inf), log.debug):
            if segment.start + segment.seconds > since:
                return Part(segment, max(0.0, since - segment.start), math.inf)
        return None

    def part_after(self, name: str) -> Part | None:
        """The whole of the segment that follows the one of this name, which may be gone."""
        if not (match := _NAME.fullmatch(name)) or not (entry := _entry(match, name)):
            raise InputError("after takes the name of a segment.")
        place = bisect_right(self._entries, entry[:3], key=lambda own: own[:3])
        segments = self._opened(range(place, len(self._entries)), log.debug)
        return next((Part(segment, 0.0, math.inf) for segment in segments), None)

    def spans(self, since: float, until: float) -> list[tuple[float, float]]:
        """The times that are recorded without a break. Only segments before a break are opened."""
        spans: list[tuple[float, float]] = []
        for place in self._places_between(since, until):
            if not (times := self._times_of(place)) or times[1] <= since:
                continue
            start, end = max(times[0], since), min(times[1], until)
            if spans and start - spans[-1][1] <= _SHORTEST_GAP_S + _NAME_ROUNDS_S:
                start, end = spans[-1][0], max(end, spans.pop()[1])
            spans += [(start, end)] * (start < end)
        return spans

    def _times_of(self, place: int) -> tuple[float, float] | None:
        """A segment's file is dated by its last packet."""
        entry, following = self._entries[place], self._entries[place + 1 : place + 2]
        try:
            status = os.stat(f"{self._folder}/{entry.file}")  # noqa: PTH116, as paths are slow
        except OSError:
            return None
        reaches_on = following and abs(following[0].start - status.st_mtime) < _SHORTEST_GAP_S
        is_growing = not following and abs(time.time() - status.st_mtime) < _ON_DISK_AFTER_S
        if status.st_size and (reaches_on or is_growing):
            return entry.start, status.st_mtime
        return _times_in(self._folder, entry, status.st_size)

    def _places_between(self, since: float, until: float) -> range:
        """With the one before, which may reach into this time."""
        start = attrgetter("start")
        before = bisect_right(self._entries, since - _NAME_ROUNDS_S, key=start)
        return range(max(0, before - 1), bisect_left(self._entries, until, key=start))

    def _opened(self, places: range, on_fault: Callable[[str], None]) -> Iterator[Segment]:
        for entry in map(self._entries.__getitem__, places):
            try:
                yield _segment(self._folder / entry.file, entry, on_fault)
            except SourceError as error:
                if not is_being_written(self._folder / entry.file):
                    on_fault(str(error))


@lru_cache(maxsize=20_000)
def _times_in(folder: Path, entry: _Entry, _size: int) -> tuple[float, float] | None:
    with suppress(SourceError):
        segment = _segment(folder / entry.file, entry, log.debug)
        return segment.start, segment.start + segment.seconds
    return None


def _entry(name: re.Match[str], file: str) -> _Entry | None:
    try:
        start = datetime.fromisoformat(name[2]).timestamp()
    except ValueError:
        return None
    return _Entry(start, int(name[3] or 1), name[0], file)


def _first_name(path: Path) -> str:
    tags = tags_in(path)
    return tags.get("title", "") if tags.get("comment", "").startswith(mark_of("recording")) else ""


def _advice_for(folder: Path) -> str:
    with suppress(OSError):
        inner = sorted(p for p in folder.iterdir() if p.is_dir() and any(p.glob("*Z*.m[ko]v")))
        if inner:
            return f" Give one camera's: {', '.join(map(str, inner[:_MOST_CAMERAS_NAMED]))}."
    return ""


def is_being_written(path: Path, within_s: float = _ON_DISK_AFTER_S) -> bool:
    with suppress(OSError):
        return abs(time.time() - path.stat().st_mtime) < within_s
    return False


def _segment(path: Path, entry: _Entry, on_fault: Callable[[str], None]) -> Segment:
    container, video = open_video(str(path))
    with container:
        picture, period = video.codec_context, float(1 / rate_of(video))
        sound = next((own.codec_context for own in container.streams.audio), None)
        start = creation_time(container) or entry.start
        with suppress(ValueError):
            start = datetime.fromisoformat(container.metadata.get("date", "")).timestamp()
        # A file that was never closed states no length, and one that was cut a wrong one.
        stated = seconds_in(video.metadata.get("DURATION", ""))
        stated = stated or float((video.duration or 0) * (video.time_base or 0))
        seconds = _length_from(stated - _END_S, container, video, period)
        if not seconds and stated > _END_S:
            again, its_video = open_video(str(path))
            with again:
                seconds = _length_from(0, again, its_video, period)
        if not (seconds and picture.width):
            raise SourceError(f"{path} holds no picture.")
        if stated - seconds > max(_ROUNDING_S, 3 * period) and not is_being_written(path):
            on_fault(f"{path} is damaged: its last {stated - seconds:,.1f} s are missing.")
        return Segment(
            path,
            entry.name,
            start if abs(start - entry.start) < 2 else entry.start,
            seconds,
            period,
            picture.name,
            Size(picture.width, picture.height),
            picture.extradata,
            (sound.name, sound.extradata, sound.sample_rate, sound.channels) if sound else None,
        )


def _length_from(
    start_s: float, container: InputContainer, video: av.VideoStream, period: float
) -> float:
    """By reading on from the keyframe before this time. 0 if no whole keyframe is found."""
    end, tick = 0.0, float(video.time_base or 0)
    with suppress(av.FFmpegError):
        if start_s > 0:
            container.seek(round(start_s * av.time_base))
        for packet in container.demux(video):
            if packet.pts is not None and not packet.is_corrupt and (end or packet.is_keyframe):
                end = max(end, packet.pts * tick + period)
    return end
