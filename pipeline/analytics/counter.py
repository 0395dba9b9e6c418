"""The zones and lines of one stream: their events and their totals."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeline.analytics.kernels import counting
from pipeline.core import events
from pipeline.core.detections import Detections, Labels
from pipeline.core.overlaps import iou
from pipeline.core.pictures import Size
from pipeline.core.results import Counts, Outlines
from pipeline.core.stream_settings import Shape

log = logging.getLogger(__name__)

_ANCHORS = {"bottom": 1.0, "center": 0.5}
_SAME_OBJECT = 0.75  # a rider overlaps the bicycle by less


class Counter:
    """Holds the counting kernel's state for one stream, and adds up what the kernel finds."""

    def __init__(self, stream: str, kept: Counts | None = None) -> None:
        """With a store, totals go on from those in `kept`, which are kept up to date."""
        self._kept = kept
        self.outlines: Outlines = {}
        self._stream = stream
        self._named: list[tuple[str, Shape]] = []
        self._labels: Labels = ()
        self._counts: Counts = {}
        self._size: Size | None = None
        self._warned_of: set[tuple[str, Shape]] = set()
        self._twins: set[tuple[str, str]] = set()
        self._states = np.zeros((0, 0), counting.SHAPE_STATE)

    def configure(self, shapes: Mapping[str, Shape], labels: Labels, size: Size) -> None:
        """Between two frames. Shapes that stay keep their totals, also if they move."""
        states = np.zeros((len(self._states), len(shapes)), counting.SHAPE_STATE)
        before = {name: (number, shape) for number, (name, shape) in enumerate(self._named)}
        table = np.zeros(len(shapes), counting.SHAPE)
        wanted, end = np.zeros((len(shapes), len(labels)), bool), 0
        for number, (name, shape) in enumerate(shapes.items()):
            start, end = end, end + len(shape.points)
            table[number] = start, end, _ANCHORS[shape.anchor]
            wanted[number, list(shape.class_ids) or slice(None)] = True
            if name in before and _goes_on(before[name][1], shape):
                states[:, number] = self._states[:, before[name][0]]
        for field, factor in zip("xy", np.divide(size, self._size or size), strict=True):
            states[field] *= factor
        self._counts = self.counts(shapes)
        if self._kept is not None:
            self._kept |= {_key(name, own): self._counts[name] for name, own in shapes.items()}
        self._states, self._named, self._labels = states, list(shapes.items()), labels
        self._size, self.outlines = size, {n: s.in_pixels(size) for n, s in shapes.items()}
        points = np.concatenate([np.empty((0, 2)), *self.outlines.values()])
        self._geometry = table, points, wanted, np.array(size, float)
        self._warn_of_overhangs(size)

    def arrays(self, slot_count: int) -> tuple[Any, ...]:
        """What the kernel works on, fitted to the tracker."""
        if (more := slot_count - len(self._states)) > 0:
            fresh = np.zeros((more, len(self._named)), counting.SHAPE_STATE)
            self._states = np.concatenate([self._states, fresh])
        return self._states, *self._geometry

    def counts(self, shapes: Mapping[str, Shape]) -> Counts:
        """From any thread: a copy of the totals, with zeros for a shape that is new."""
        known, counts = self._counts, {}
        for name, shape in shapes.items():
            totals = known.get(name)
            is_known = totals is not None and ("in" in totals) == shape.is_line
            if not is_known and (totals := (self._kept or {}).get(_key(name, shape))):
                totals = totals | ({"inside": 0} if "inside" in totals else {})
            counts[name] = dict(totals) if totals else _zeros(shape)
        return counts

    def event(
        self, number: float, way: float, track: float, kind: float, dwell: float
    ) -> events.Event:
        """Adds one of the kernel's events to the totals."""
        (name, shape), is_in = self._named[int(number)], way == counting.IN
        who = events.Track(int(track), int(kind), self._labels[int(kind)])
        totals = self._counts[name]
        if shape.is_line:
            totals["in" if is_in else "out"] += 1
            return events.crossed(name, "in" if is_in else "out", who)
        totals["entered" if is_in else "left"] += 1
        totals["inside"] += 1 if is_in else -1
        if is_in:
            return events.entered(name, who)
        totals["dwell"] = round(totals["dwell"] + dwell, 3)
        return events.left(name, dwell, who)

    def look_for_twin(self, event: events.Event, found: Detections) -> None:
        """NMS compares boxes of one class, so an object with two names is counted under both."""
        name = event.get("line") or event["zone"]
        counted = dict(self._named)[name].class_ids
        own = found.xyxy[found.tracker_id == event["track_id"]]
        assert found.tracker_id is not None
        others = found[(found.class_id != event["class_id"]) & (found.tracker_id > 0)]
        for class_id in others.class_id[(iou(own[:1], others.xyxy) > _SAME_OBJECT).any(0)].tolist():
            first, second = sorted((event["label"], self._labels[class_id]))
            if (not counted or class_id in counted) and (first, second) not in self._twins:
                self._twins.add((first, second))
                log.warning(
                    "In %s, %s counts one object as both %s and %s. To count it once, merge them "
                    "with rename: {%s: %s}.",
                    *(self._stream, name, first, second, second, first),
                )

    def _warn_of_overhangs(self, size: Size) -> None:
        self._warned_of &= set(self._named)
        for name, shape in self._named:
            juts_out = (self.outlines[name] > size).any() and not shape.is_in_fractions
            if juts_out and (name, shape) not in self._warned_of:
                self._warned_of.add((name, shape))
                log.warning(
                    "%s reaches beyond the %s picture of %s. Fractions fit any size.",
                    *(name, size, self._stream),
                )


def _key(name: str, shape: Shape) -> str:
    """As the store has it. A name may have been a zone's before it was a line's."""
    return f"{'line' if shape.is_line else 'zone'} {name}"


def _goes_on(old: Shape, new: Shape) -> bool:
    """Whoever is in a zone must still leave it. A line that moves over a track counts nothing."""
    if old.is_line or new.is_line:
        return (old.points, old.anchor) == (new.points, new.anchor)
    return True


def _zeros(shape: Shape) -> dict[str, float]:
    if shape.is_line:
        return {"in": 0, "out": 0}
    return {"inside": 0, "entered": 0, "left": 0, "dwell": 0.0}
