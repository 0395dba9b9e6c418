"""The producer stage: from a source's pictures to regions that wait for a batch."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import NamedTuple

from pipeline.core.protocols import TIME_SLACK_S, FrameBuffer, Picture, Region
from pipeline.errors import SourceError, UserCodeError
from pipeline.runtime.batcher import Batcher
from pipeline.runtime.meter import Meter
from pipeline.runtime.queues import Closed, Pool
from pipeline.runtime.threads import ThreadGroup
from pipeline.stages.record import Recording
from pipeline.stages.stream import Job, Stream
from pipeline.stages.work import drop_cause

log = logging.getLogger(__name__)

_RATE_SLACK_S = 0.002  # timestamps are rounded


class Reading(NamedTuple):
    """The settings that say which pictures are read and kept, by their own names."""

    start: float | None = None
    end: float | None = None
    duration: float | None = None  # these three count from the start
    max_frames: int | None = None
    every: int = 1
    keep_frames: bool = False
    blur: tuple[str | int, ...] = ()
    decoder: str = "auto"

    @property
    def stop_s(self) -> float:
        """The time of the first picture that is not wanted."""
        return min(self.end or math.inf, (self.start or 0) + (self.duration or math.inf))


@dataclass
class Producer:
    """Reads one stream. The pool is its quota: a file waits for it, and a live stream drops."""

    stream: Stream
    batcher: Batcher[Region[Job]]
    pool: Pool[FrameBuffer]
    reading: Reading
    holds_pictures: bool  # for a step
    threads: ThreadGroup
    recording: Recording | None
    is_stopping: Callable[[], bool]
    meter: Meter
    _next_due: float = -math.inf
    _early: int = 0  # pictures before the start that the source did not leave out

    def run(self) -> None:
        try:
            with suppress(Closed), self.batcher.feeding():
                self._read()
        except SourceError as error:
            self.stream.fault = str(error)
            self.stream.stats.error(str(error))
        except UserCodeError as error:  # the frames before it are good
            self.stream.fault = str(error)
            self.threads.note(error)
        except BaseException as error:
            self.threads.fail("producer", [self.stream.source.name], error)
        finally:
            if self.recording:
                self.recording.end(in_a_hurry=self.is_stopping() or self.stream.is_removed)

    def _read(self) -> None:
        stream, source, reading = self.stream, self.stream.source, self.reading
        stats, health, stop_s = stream.stats, stream.stats.health, reading.stop_s
        if reading.start:
            source.seek(reading.start)
        if reading.start or reading.end:
            source.stop_at(stop_s)
            stop_s -= TIME_SLACK_S
        on_packets, count = self.recording.add_packets if self.recording else None, 0
        with closing(source.pictures(stats.error, on_packets)) as pictures:
            wanted = islice(dropwhile(self._is_early, pictures), reading.max_frames)
            for picture in self.meter.pictures(source.name, wanted):
                if self.is_stopping() or stream.is_removed or picture.time >= stop_s:
                    break
                count = stats.enter() + 1
                if count == 1 and source.why_on_cpu:
                    level = logging.WARNING if reading.decoder == "nvdec" else logging.INFO
                    log.log(level, "The CPU decodes %s, as %s.", source.name, source.why_on_cpu)
                index = source.first_index + self._early + count - 1
                try:
                    if health.state != "running" and (gap := health.up()):
                        stream.events.append((index, gap))
                    self._forward(index, picture, is_turn=(count - 1) % reading.every == 0)
                except BaseException as error:
                    stats.drop(drop_cause(self.threads) if isinstance(error, Closed) else "failed")
                    raise
        if reading.start and not (count or self.is_stopping()):
            log.warning("%s has no frame in the range from %g s on.", source.name, reading.start)

    def _is_early(self, picture: Picture) -> bool:
        is_early = picture.time < (self.reading.start or -math.inf) - TIME_SLACK_S
        self._early += is_early
        # A stop must not wait for a source that cannot seek to get there.
        return is_early and not self.is_stopping()

    def _forward(self, index: int, picture: Picture, *, is_turn: bool) -> None:
        stream, settings, now = self.stream, self.stream.settings, time.monotonic()
        analysed = is_turn and self._is_due(picture.time, settings.max_fps)
        # The recorder first, so that it has the picture for every result that is delivered.
        is_recorded = self._record(index, picture, analysed)
        if not analysed:
            stream.stats.skip()
            return
        if stream.drops_frames and not self._make_room():
            stream.stats.drop("overload")
            return
        render = picture.snapshot() if self.reading.keep_frames else None
        is_previewed = stream.preview.is_wanted(now)
        job = Job(
            stream,
            stream.source.name,
            settings,
            index,
            picture.time,
            picture.layout.size,
            picture.file,
            render,
            picture.arrived or now,
            self._free_buffer(),
            self.pool,
            is_recorded,
            is_previewed,
            picture if self.holds_pictures or self.recording or is_previewed else None,
        )
        try:
            if picture.device_address is None:
                with self.meter.span("upload"):
                    job.buffer.fill(picture)
            else:
                job.buffer.fill(picture)
            self.batcher.put(stream, Region(job.buffer, job, settings.rule))
        except BaseException:
            job.release()
            raise

    def _record(self, index: int, picture: Picture, analysed: bool) -> bool:
        if self.recording is None:
            return False
        with self.batcher.stalled() if self.recording.is_short_of_results else nullcontext():
            return self.recording.add(picture, index, analysed)

    def _free_buffer(self) -> FrameBuffer:
        if not self.pool.is_empty:
            return self.pool.acquire()
        with self.batcher.stalled():
            return self.pool.acquire()

    def _is_due(self, time: float, max_fps: float | None) -> bool:
        if max_fps is None:
            return True
        period = 1 / max_fps
        # A rate that was raised counts at once.
        self._next_due = min(self._next_due, time + period)
        if time + _RATE_SLACK_S < self._next_due:
            return False
        # From the last due time, so that the rate is met on average, but never to catch up a gap.
        self._next_due = (self._next_due if time < self._next_due + period else time) + period
        return True

    def _make_room(self) -> bool:
        for stale in self.batcher.make_room(self.stream, needs_a_buffer=self.pool.is_empty):
            stale.parent.release()
            self.stream.stats.drop("overload")
        return not self.pool.is_empty
