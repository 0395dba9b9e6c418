"""The producer stage: from a source's pictures to jobs in a lane."""

import math
import time
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from itertools import dropwhile, islice

from pipeline.config.settings import Settings
from pipeline.core.protocols import TIME_SLACK_S, FrameBuffer, Picture
from pipeline.errors import SourceError
from pipeline.runtime.batcher import Batcher
from pipeline.runtime.meter import Meter
from pipeline.runtime.queues import Closed, Pool
from pipeline.runtime.threads import ThreadGroup
from pipeline.stages.record import Recording
from pipeline.stages.work import Job, Stream, drop_cause

_TIME_SLACK_S = 0.002  # timestamps are rounded


@dataclass
class Producer:
    """Reads one stream. The pool is its quota: a file waits for it, and a live stream drops."""

    stream: Stream
    batcher: Batcher[Job]
    pool: Pool[FrameBuffer]
    settings: Settings
    threads: ThreadGroup
    recording: Recording | None
    is_stopping: Callable[[], bool]
    meter: Meter
    _next_due: float = -math.inf

    def run(self) -> None:
        try:
            with suppress(Closed), self.batcher.feeding():
                self._read()
        except SourceError as error:
            self.stream.fault = str(error)
            self.stream.stats.error(str(error))
        except BaseException as error:
            self.threads.fail("producer", [self.stream.source.name], error)
        finally:
            if self.recording:
                self.recording.end(in_a_hurry=self.is_stopping() or self.stream.is_removed)

    def _read(self) -> None:
        stream, duration = self.stream, self.settings.duration
        stats, health = stream.stats, stream.stats.health
        on_packets = self.recording.add_packets if self.recording else None
        with closing(stream.source.pictures(stats.error, on_packets)) as pictures:
            early = 0

            def is_early(picture: Picture) -> bool:
                nonlocal early
                early += (found := picture.time < (self.settings.start or 0) - TIME_SLACK_S)
                return found

            wanted = islice(dropwhile(is_early, pictures), self.settings.max_frames)
            for picture in self.meter.pictures(stream.source.name, wanted):
                if self.is_stopping() or stream.is_removed:
                    return
                if duration is not None and picture.time >= duration + (self.settings.start or 0):
                    return
                if self.settings.end and picture.time >= self.settings.end - TIME_SLACK_S:
                    return
                self._first = stream.source.first_index + early
                index = self._first + stats.enter()
                try:
                    if health.state != "running" and (gap := health.up()):
                        stream.events.append((index, gap))
                    self._forward(index, picture)
                except BaseException as error:
                    stats.drop(drop_cause(self.threads) if isinstance(error, Closed) else "failed")
                    raise

    def _forward(self, index: int, picture: Picture) -> None:
        stream, now, is_live = self.stream, time.monotonic(), picture.arrived is not None
        analysed = (index - self._first) % self.settings.every == 0 and self._is_due(picture.time)
        # The recorder first, so that it has the picture for every result that is delivered.
        is_recorded = self._record(index, picture, analysed)
        if not analysed:
            stream.stats.skip()
            return
        if is_live and not self._make_room():
            stream.stats.drop("overload")
            return
        render = picture.snapshot() if self.settings.keep_frames else None
        is_previewed = stream.preview.is_wanted(now)
        job = Job(
            stream,
            index,
            picture.time,
            picture.layout.size,
            picture.file,
            render,
            picture.arrived or now,
            self._free_buffer(),
            self.pool,
            is_live,
            is_recorded,
            is_previewed,
            picture if self.recording or is_previewed else None,
        )
        try:
            if picture.device_address is None:
                with self.meter.span("upload"):
                    job.buffer.fill(picture)
            else:
                job.buffer.fill(picture)
            self.batcher.put(stream, job)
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

    def _is_due(self, time: float) -> bool:
        if self.stream.max_fps is None:
            return True
        if time + _TIME_SLACK_S < self._next_due:
            return False
        period = 1 / self.stream.max_fps
        # From the last due time, so that the rate is met on average, but never to catch up a gap.
        self._next_due = (self._next_due if time < self._next_due + period else time) + period
        return True

    def _make_room(self) -> bool:
        for stale in self.batcher.make_room(self.stream, needs_a_buffer=self.pool.is_empty):
            stale.release()
            self.stream.stats.drop("overload")
        return not self.pool.is_empty
