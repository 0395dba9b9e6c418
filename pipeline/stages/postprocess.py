"""The postprocess stage: from a finished slot to sinks, recorders and the caller."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from pipeline.core.protocols import UNKNOWN_CLASS, Analysis, Findings, Results, Sink
from pipeline.core.results import Batch, Detections, Frame
from pipeline.errors import RunError
from pipeline.runtime.meter import Meter
from pipeline.runtime.queues import Channel, Closed
from pipeline.runtime.threads import ThreadGroup
from pipeline.stages.work import InFlightBatch, Job, drop, owning, stream_names

log = logging.getLogger(__name__)


@dataclass
class Postprocessor:
    running: Channel[InFlightBatch]
    sinks: Sequence[Sink]
    results: Channel[Batch]
    threads: ThreadGroup
    conf: float
    analysis: Analysis | None
    meter: Meter
    _warned_of_cap: bool = False

    def run(self) -> None:
        while True:
            work = self.running.get()
            with owning(work, "postprocess", self.threads):
                work.slot.wait()
                self.meter.finished(work.slot, len(work.jobs))
                with self.meter.span("postprocess", len(work.jobs)):
                    results = work.slot.results()
                    self._check(work.jobs, results)
                    batch = self._batch(work.jobs, results)
            streams = {job.stream for job in work.jobs}
            for stream in streams:
                stream.delivering = True
            work.release()
            self._deliver(work.jobs, batch)
            for stream in streams:
                stream.delivering = False
            # A caller who has left must not keep the batches in flight from the sinks.
            with suppress(Closed):
                self.results.put(batch)

    def _check(self, jobs: list[Job], results: Results) -> None:
        if results.counts.min() < 0:
            job = jobs[results.counts.argmin()]
            fault = (
                "names a class beyond its labels. Give all its names with --labels."
                if results.counts.min() == UNKNOWN_CLASS
                else "is not finite. If it ran in FP16, try --precision fp32."
            )
            name = job.stream.source.name
            raise RunError(f"the model's output for frame {job.index} of {name} {fault}")
        cap = results.rows.shape[1]
        if self._warned_of_cap or results.counts.max() <= cap:
            return
        # Weaker boxes are only there for the tracker.
        if (results.rows[results.counts > cap, -1:, 4] >= self.conf).any():
            self._warned_of_cap = True
            log.warning("Only the best %d boxes of a frame are kept. See --max-detections.", cap)

    def _batch(self, jobs: list[Job], results: Results) -> Batch:
        found, offsets = _copy_out(results)
        findings: list[Findings] = []
        if self.analysis:
            moments = [(j.stream.source.name, j.time, j.size, j.picture is not None) for j in jobs]
            ids, findings = self.analysis.track_batch(moments, found, offsets)
            is_reported = (ids > 0) | (found.confidence >= np.float32(self.conf))
            found = replace(found, tracker_id=ids)[is_reported]
            offsets = np.concatenate([[0], is_reported.cumsum()], dtype=np.int64)[offsets]
        frames = _frames(jobs, found, offsets)
        for frame, finding in zip(frames, findings, strict=False):
            frame.events, frame.counts, frame._scene = finding
        _add_live_news(jobs, frames)
        if results.fields:
            frames = [replace(f, **own) for f, own in zip(frames, results.fields, strict=True)]
        return Batch(frames, found, offsets)

    def _deliver(self, jobs: list[Job], batch: Batch) -> None:
        try:
            with self.meter.span("sink", len(jobs)):
                for sink in self.sinks:
                    sink.write(batch)
        except BaseException as error:
            self.threads.fail("sink", stream_names(jobs), error)
            drop(jobs, self.threads)
            raise Closed from None
        now = time.monotonic()
        latencies_s = [now - job.since for job in jobs]
        for job, frame, latency_s in zip(jobs, batch, latencies_s, strict=True):
            recorder = job.stream.to_recorder
            # A recorder that had no room for this picture may still wait for some later result.
            if recorder and (job.is_recorded or not recorder.count):
                with suppress(Closed):
                    recorder.put(_own_copy(frame, job))
            if job.is_previewed and job.picture:
                job.stream.preview.item = job.picture, _own_copy(frame, job)
            job.stream.stats.deliver(latency_s)
        self.meter.delivered(latencies_s)


def _own_copy(frame: Frame, job: Job) -> Frame:
    """For a recorder, as the caller may change the frame's arrays meanwhile."""
    detections = frame.detections[np.arange(len(frame.detections))]
    classes, depth = deepcopy(frame.classes), deepcopy(frame.depth)
    copy = replace(frame, detections=detections, classes=classes, depth=depth, _render=None)
    copy._picture = job.picture
    copy.counts = frame.counts and {name: dict(totals) for name, totals in frame.counts.items()}
    return copy


def _copy_out(results: Results) -> tuple[Detections, NDArray[np.int64]]:
    """Slices, since NumPy would give up the GIL for a mask over all the empty rows too."""
    counts = np.minimum(results.counts, results.rows.shape[1])
    parts = [rows[:count].data for rows, count in zip(results.rows, counts.tolist(), strict=True)]
    rows = np.frombuffer(b"".join(parts), np.float32).reshape(-1, results.rows.shape[2])
    found = Detections(rows[:, :4].copy(), rows[:, 4].copy(), rows[:, 5].astype(np.int32))
    return found, np.concatenate([[0], counts.cumsum()], dtype=np.int64)


def _frames(jobs: list[Job], found: Detections, offsets: NDArray[np.int64]) -> list[Frame]:
    xyxy, scores, classes, ids = found.xyxy, found.confidence, found.class_id, found.tracker_id
    bounds = offsets.tolist()
    return [
        Frame(
            job.stream.source.name,
            job.index,
            job.time,
            *job.size,
            Detections(xyxy[own], scores[own], classes[own], None if ids is None else ids[own]),
            job.file,
            job.render,
        )
        for job, own in zip(jobs, map(slice, bounds, bounds[1:]), strict=True)
    ]


def _add_live_news(jobs: list[Job], frames: list[Frame]) -> None:
    epoch = time.time() - time.monotonic()
    for job, frame in zip(jobs, frames, strict=True):
        if job.is_live:
            frame.utc = datetime.fromtimestamp(epoch + job.since, UTC)
            while job.stream.events and job.stream.events[0][0] <= job.index:
                frame.events = [*frame.events, job.stream.events.popleft()[1]]
