"""The zones and lines of one stream: their events and their totals."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.analytics.kernels import counting
from pipeline.config.shapes import ShapeSettings
from pipeline.core.pictures import Size
from pipeline.core.results import Counts, Event
from pipeline.models.labels import class_ids

log = logging.getLogger(__name__)

_ANCHORS = {"bottom": 1.0, "center": 0.5}


class Counter:
    def __init__(
        self, stream: str, shapes: Mapping[str, ShapeSettings], labels: Sequence[str]
    ) -> None:
        self.outlines: dict[str, NDArray[np.float64]] = {}  # in pixels
        self._counts: Counts = {
            name: {"in": 0, "out": 0}
            if shape.is_line
            else {"inside": 0, "entered": 0, "left": 0, "dwell": 0.0}
            for name, shape in shapes.items()
        }
        self._stream = stream
        self._named = list(shapes.items())
        self._labels = labels
        self._table = np.zeros(len(shapes), counting.SHAPE)
        self._wanted = np.zeros((len(shapes), len(labels)), bool)
        end = 0
        for number, shape in enumerate(shapes.values()):
            start, end = end, end + len(shape.points)
            self._table[number] = start, end, _ANCHORS[shape.anchor]
            self._wanted[number, list(class_ids(shape.classes, labels)) or slice(None)] = True
        self._size: Size | None = None
        self._warned_of: set[str] = set()
        self._states = np.zeros((0, len(shapes)), counting.SHAPE_STATE)

    def arrays(self, slot_count: int, size: Size) -> tuple[Any, ...]:
        """What the kernel works on, fitted to the tracker and to the picture."""
        if size != self._size:
            self._fit(size)
        if (more := slot_count - len(self._states)) > 0:
            fresh = np.zeros((more, len(self._named)), counting.SHAPE_STATE)
            self._states = np.concatenate([self._states, fresh])
        return self._states, *self._geometry

    def counts(self) -> Counts:
        return {name: dict(totals) for name, totals in self._counts.items()}

    def event(self, number: float, way: float, track: float, kind: float, dwell: float) -> Event:
        """Adds one of the kernel's events to the totals."""
        (name, shape), is_in = self._named[int(number)], way == counting.IN
        who = {"track_id": int(track), "class_id": int(kind), "label": self._labels[int(kind)]}
        totals = self._counts[name]
        if shape.is_line:
            direction = "in" if is_in else "out"
            totals[direction] += 1
            return {"type": "crossed", "line": name, "direction": direction, **who}
        totals["entered" if is_in else "left"] += 1
        totals["inside"] += 1 if is_in else -1
        if is_in:
            return {"type": "entered", "zone": name, **who}
        totals["dwell"] = round(totals["dwell"] + dwell, 3)
        return {"type": "left", "zone": name, "dwell": round(dwell, 3), **who}

    def _fit(self, size: Size) -> None:
        outlines = {
            name: np.multiply(shape.points, size if shape.is_in_fractions else 1, dtype=float)
            for name, shape in self._named
        }
        for name, points in outlines.items():
            if (points > size).any() and name not in self._warned_of:
                self._warned_of.add(name)
                log.warning(
                    "%s reaches beyond the %s picture of %s. Fractions fit any size.",
                    *(name, size, self._stream),
                )
        for field, factor in zip("xy", np.divide(size, self._size or size), strict=True):
            self._states[field] *= factor
        points = np.concatenate([np.empty((0, 2)), *outlines.values()])
        self._geometry = self._table, points, self._wanted, np.array(size, float)
        self._size, self.outlines = size, outlines
