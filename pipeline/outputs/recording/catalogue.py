"""Finds the segments of one camera that lie between two times, and the gaps between them."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from statistics import mode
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

_NAME = re.compile(r"(.+)-([0-9]{8}T[0-9]{6})Z(?:_([0-9]+))?\.(?:mkv|mov)")
_SHORTEST_GAP_S = 1.5  # a segment's start is when its first packet came, which may be late
_LONGEST_CARD_S = 60.0
_END_S, _ROUNDING_S = 1.0, 0.5  # of a file's stated length: what is read, and how far it may be off
_ON_DISK_AFTER_S = 3.0
_MOST_CAMERAS_NAMED = 5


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
    path: Path


class Catalogue:
    """The segments in one camera's folder. One that was renamed is known by its tags."""

    def __init__(self, folder: Path) -> None:
        try:
            paths = [p for p in folder.iterdir() if p.suffix.lower() in (".mkv", ".mov")]
        except OSError as error:
            raise InputError(f"Cannot read the recordings {folder}: {reason(error)}.") from None
        stems = {path: match[1] for path in paths if (match := _NAME.fullmatch(path.name))}
        usual = folder.name if folder.name in stems.values() else mode(stems.values() or [""])
        names = {path.name: path for path, stem in stems.items() if stem == usual}
        for path in sorted(set(paths) - set(names.values())):
            names.setdefault(_first_name(path), path)
        matches = [match for name in names if (match := _NAME.fullmatch(name))]
        entries = (_entry(match, names[match[0]]) for match in matches)
        self._entries = sorted(filter(None, entries))
        if not self._entries:
            raise InputError(f"{folder} holds no segments of --record.{_advice_for(folder)}")
        self.camera, *others = sorted({match[1] for match in matches})
        if others:
            raise InputError(
                f"{folder} has segments of {self.camera} and of {others[0]}. "
                "Give each camera a folder of its own."
            )

    @property
    def paths(self) -> list[Path]:
        return [entry.path for entry in self._entries]

    @property
    def starts(self) -> tuple[float, float]:
        """Of the first and the last segment."""
        return self._entries[0].start, self._entries[-1].start

    def between(
        self, since: float | None, until: float | None, on_fault: Callable[[str], None]
    ) -> list[Part | Gap]:
        """None is where the recordings begin or end. An unreadable segment counts as a gap."""
        first, last = since or 0.0, until or float("inf")
        # A name has only whole seconds.
        before = sum(entry.start + 1 <= first for entry in self._entries)
        pieces: list[Part | Gap] = []
        reached, slack = since, _SHORTEST_GAP_S
        for entry in (e for e in self._entries[max(0, before - 1) :] if e.start < last):
            try:
                segment = _segment(entry, on_fault)
            except SourceError as error:
                if not _is_being_written(entry.path):
                    on_fault(str(error))
                continue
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


def _entry(name: re.Match[str], path: Path) -> _Entry | None:
    try:
        start = datetime.fromisoformat(name[2]).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
    return _Entry(start, int(name[3] or 1), name[0], path)


def _first_name(path: Path) -> str:
    tags = tags_in(path)
    return tags.get("title", "") if tags.get("comment", "").startswith(mark_of("recording")) else ""


def _advice_for(folder: Path) -> str:
    with suppress(OSError):
        inner = sorted(p for p in folder.iterdir() if p.is_dir() and any(p.glob("*Z*.m[ko]v")))
        if inner:
            return f" Give one camera's: {', '.join(map(str, inner[:_MOST_CAMERAS_NAMED]))}."
    return ""


def _is_being_written(path: Path) -> bool:
    with suppress(OSError):
        return abs(time.time() - path.stat().st_mtime) < _ON_DISK_AFTER_S
    return False


def _segment(entry: _Entry, on_fault: Callable[[str], None]) -> Segment:
    container, video = open_video(str(entry.path))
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
            again, its_video = open_video(str(entry.path))
            with again:
                seconds = _length_from(0, again, its_video, period)
        if not (seconds and picture.width):
            raise SourceError(f"{entry.path} holds no picture.")
        if stated - seconds > max(_ROUNDING_S, 3 * period) and not _is_being_written(entry.path):
            on_fault(f"{entry.path} is damaged: its last {stated - seconds:,.1f} s are missing.")
        return Segment(
            entry.path,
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
