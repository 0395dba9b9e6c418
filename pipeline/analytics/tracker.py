"""The tracker, for one stream: its tracklets, and the objects that they are joined into."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipeline.analytics.kernels.limits import MOST_SLOTS
from pipeline.errors import InputError

_FIRST_SLOTS = 32
_BREAK_S = 10.0  # ends all tracklets, unless steps are that long anyway
_USUAL_STRANGER_LIKENESS = 0.5

Step = tuple[float, float, bool]  # a frame's time, the time since the last, and if that was a break


class Tracker:
    """Gives the boxes of one stream ids that last from frame to frame.

        tracker = Tracker(frame_rate=30, size=(1920, 1080))
        ids = tracker.update(xyxy, confidence, class_id)

    A box needs the score `conf` to start a track. Pass weaker boxes too: they keep a track alive
    while its object is partly hidden. With the picture's `size`, it knows who has left by an edge.
    """

    def __init__(
        self, frame_rate: float = 30, *, conf: float = 0.6, size: tuple[int, int] | None = None
    ) -> None:
        if not 0 < frame_rate < math.inf:
            raise InputError(f"frame_rate is {frame_rate}. Give a number above 0.")
        if not 0 <= conf <= 1:
            raise InputError(f"conf is {conf}. Give a number from 0 to 1.")
        if size is not None and not (np.shape(size) == (2,) and min(size) > 0):
            raise InputError(f"size is {size}. Give the picture's width and height.")
        self._period, self._conf = 1 / float(frame_rate), float(conf)
        self._tracklets, self._objects = Tracklets(), ObjectTable()
        self._objects.scene["size"] = math.inf if size is None else size

    def update(
        self,
        xyxy: ArrayLike,
        confidence: ArrayLike,
        class_id: ArrayLike | None = None,
        time: float | None = None,
    ) -> NDArray[np.int64]:
        """An id from 1 up for each box of the next frame, or -1. Call it for empty frames too.

        `time` is the frame's in seconds. Without it, one frame's time has passed.
        """
        before = self._tracklets.time
        now = float(time) if time is not None else 0.0 if before is None else before + self._period
        seen, step = self._tracklets.match(xyxy, confidence, class_id, self._conf, now)
        return self._objects.identify(seen, step)


class Tracklets:
    """The arrays and the clock of `kernels/tracklets.py`."""

    def __init__(self) -> None:
        # Imported only now: Numba takes a moment to load.
        from pipeline.analytics.kernels import motion, tracklets

        self._kernels = tracklets
        self.table = np.zeros(_FIRST_SLOTS, motion.TRACK)
        self.counters = np.zeros(3, np.int64)
        self.time: float | None = None
        self._last_step = math.inf

    def match(
        self,
        xyxy: ArrayLike,
        confidence: ArrayLike,
        class_id: ArrayLike | None,
        conf: float,
        now: float,
    ) -> tuple[NDArray[Any], Step]:
        """Matches one frame's boxes, and returns a sighting for each."""
        boxes, scores, classes = _checked(xyxy, confidence, class_id)
        before, last_step = self.time, self._last_step
        if not math.isfinite(now) or (before is not None and now < before):
            raise InputError(
                f"time goes from {before} to {now}. Use a new Tracker for each stream."
            )
        self.make_room(len(boxes))
        seen, slots = np.empty(len(boxes), self._kernels.SIGHTING), np.empty(len(boxes), np.int64)
        found, step = (boxes, scores, classes, np.full(len(boxes), conf)), self.step_to(now)
        if self._kernels.step(self.table, self.counters, *found, *step, seen, slots):
            self.time, self._last_step = before, last_step
            raise InputError("A box or a score is not finite. Leave such rows out.")
        return seen, step

    def make_room(self, box_count: int) -> None:
        self.table = _with_room(self.table, self.counters[self._kernels.IN_USE] + box_count)

    def step_to(self, now: float) -> Step:
        dt = 0.0 if self.time is None else now - self.time
        is_after_a_break = dt > _BREAK_S and dt > 3 * self._last_step
        self.time, self._last_step = now, dt or self._last_step
        return now, dt, is_after_a_break


class ObjectTable:
    """The arrays of `kernels/objects.py`, and each object's mean embedding."""

    def __init__(self, vector_length: int = 0, *, only_moving: bool = False) -> None:
        from pipeline.analytics.kernels import identity, objects

        self._kernels = identity
        self.table = np.zeros(_FIRST_SLOTS, objects.OBJECT)
        self.gallery = np.zeros((_FIRST_SLOTS, vector_length), np.float32)
        self.scenes = np.zeros(1, objects.SCENE)
        self.scene = self.scenes[0]
        self.scene["only_moving"], self.scene["resumed_at"] = only_moving, -1e18
        self.scene["stranger_likeness"] = _USUAL_STRANGER_LIKENESS

    def identify(self, seen: NDArray[Any], step: Step) -> NDArray[np.int64]:
        """Returns the ids for one frame's sightings, with no zone, line or embedding."""
        self.make_room(len(seen))
        ids: NDArray[np.int64] = self._kernels.ids_of(
            self.table, self.scenes, self.gallery, seen, step[0], step[2]
        )
        return ids

    def make_room(self, box_count: int) -> None:
        self.table = _with_room(self.table, self.scene["in_use"] + box_count)
        if more := len(self.table) - len(self.gallery):
            self.gallery = np.pad(self.gallery, ((0, more), (0, 0)))

    def rescale(self, across: float, down: float) -> None:
        """Scales the objects for a picture that has changed its size."""
        factors = np.array([across, down, across, down])
        for field in ("box", "first_box", "still_box", "whole_box", "zone_box", "velocity"):
            self.table[field] *= factors[: self.table[field].shape[1]]
        self.table["height"] *= down


def _with_room(table: NDArray[Any], needed: int) -> NDArray[Any]:
    if len(table) >= min(needed, MOST_SLOTS):
        return table
    return np.concatenate([table, np.zeros(min(2 * needed, MOST_SLOTS) - len(table), table.dtype)])


def _checked(
    xyxy: ArrayLike, confidence: ArrayLike, class_id: ArrayLike | None
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.int64]]:
    """Returns checked copies of one type and layout, so that the kernel is compiled once."""
    try:
        boxes, scores = np.array(xyxy, np.float64, order="C"), np.array(confidence, np.float64)
        classes = np.array(np.zeros(scores.shape) if class_id is None else class_id, np.int64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Boxes, scores and class ids must be arrays of numbers: {error}."
        ) from None
    boxes = boxes.reshape(0, 4) if boxes.shape == (0,) else boxes
    if boxes.shape[1:] != (4,) or not scores.shape == classes.shape == boxes.shape[:1]:
        raise InputError(
            f"The shapes are {boxes.shape}, {scores.shape} and {classes.shape}. "
            "Give xyxy as (N, 4), and confidence and class_id as (N,)."
        )
    return boxes, scores, classes
