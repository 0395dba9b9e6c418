"""The tracks and counts of streams, stepped a batch at a time."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from pipeline.analytics.counter import Counter
from pipeline.analytics.kernels import batched, counting, motion, tracking
from pipeline.analytics.kernels.assignment import Indices
from pipeline.analytics.tracker import MOST_SLOTS, Tracker
from pipeline.config.shapes import ShapeSettings
from pipeline.core.pictures import Size
from pipeline.core.protocols import Findings
from pipeline.core.results import Detections, Event, Scene

_BETWEEN_LIVES_S = 60.0  # longer than any track lasts unseen

Moment = tuple["StreamAnalysis", float, Size, bool]  # time, size, and whether it is drawn


class StreamAnalysis(Tracker):
    def __init__(
        self, stream: str, shapes: Mapping[str, ShapeSettings], labels: Sequence[str], conf: float
    ) -> None:
        super().__init__(conf=conf)
        self._counter = Counter(stream, shapes, labels)
        self._offset = 0.0
        self._size: Size | None = None
        self._places = b""
        self._owners = np.zeros((0, 2))
        self._trails = np.zeros((0, counting.TRAIL_POINTS, 2))

    def step(self, found: Detections, time: float, size: Size, is_drawn: bool) -> Findings:
        """One frame by itself."""
        return track_batch([(self, time, size, is_drawn)], found, np.array([0, len(found)]))[1][0]

    def summary(self) -> dict[str, Any]:
        counts = {"counts": totals} if (totals := self._counter.counts()) else {}
        return {"tracks": int(self._counters[tracking.LAST_ID]), **counts}

    def _begin(self, time: float, size: Size) -> tuple[float, ...]:
        if self._time is not None and time + self._offset < self._time:
            # A camera that was removed and added again counts its time from 0.
            self._offset = self._time - time + _BETWEEN_LIVES_S
        if size != self._size:
            motion.rescale(self._tracks, *np.divide(size, self._size or size))
            self._owners[:] = 0
            self._size = size
            self._make_room(0)
        return self._step_to(time + self._offset)

    def _make_room(self, box_count: int) -> None:
        assert self._size
        super()._make_room(box_count)
        arrays = self._counter.arrays(len(self._tracks), self._size)
        self._places = batched.places_of(self._tracks, self._counters, *arrays)

    def _scene(self, slots: Indices) -> Scene:
        if (more := len(self._tracks) - len(self._owners)) > 0:
            self._owners = np.pad(self._owners, [(0, more), (0, 0)])
            self._trails = np.pad(self._trails, [(0, more), (0, 0), (0, 0)])
        velocities, trails = counting.trace(
            self._tracks, slots, self._time, self._owners, self._trails
        )
        return Scene(velocities, trails, self._counter.outlines, self._tracks["id"].copy())


def track_batch(
    moments: Sequence[Moment], found: Detections, offsets: Indices
) -> tuple[Indices, list[Findings]]:
    """An id for each box, and each frame's findings. Neither depends on how frames are batched."""
    boxes = (
        found.xyxy.astype(float),
        found.confidence.astype(float),
        found.class_id.astype(np.int64),
    )
    ids, slots = np.empty(len(found), np.int64), np.empty(len(found), np.int64)
    # Drawing and a change of size need the tracks as they are between two frames.
    is_plain = not any(is_drawn or size != own._size for own, _, size, is_drawn in moments)
    findings: list[Findings] = []
    for start, end in [(0, len(moments))] if is_plain else pairwise(range(len(moments) + 1)):
        part = moments[start:end]
        events = _step(part, offsets[start : end + 1], boxes, ids, slots)
        for index, (own, _, _, is_drawn) in enumerate(part):
            happened: list[Event] = [own._counter.event(*row) for row in events.get(index, ())]
            scene = own._scene(slots[offsets[start] : offsets[end]]) if is_drawn else None
            findings.append(Findings(happened, own._counter.counts() or None, scene))
    return ids, findings


def _step(
    moments: Sequence[Moment], offsets: Indices, boxes: Any, ids: Indices, slots: Indices
) -> dict[int, list[list[float]]]:
    """Returns the kernel's events, by frame."""
    steps = np.array([own._begin(time, size) for own, time, size, _ in moments])
    events: dict[int, list[list[float]]] = {}
    done = 0
    while True:
        rows = bytearray().join([moment[0]._places for moment in moments[done:]])
        places = np.frombuffer(rows, np.int64).reshape(len(moments) - done, -1)
        count, happened = batched.track_batch(
            places, steps[done:], offsets[done:], *boxes, MOST_SLOTS, ids, slots
        )
        for *event, frame in happened.tolist():
            events.setdefault(done + int(frame), []).append(event)
        done += count
        if done == len(moments):
            return events
        moments[done][0]._make_room(offsets[done + 1] - offsets[done])
