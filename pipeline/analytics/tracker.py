"""The tracker, for one stream."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipeline.errors import InputError

_FIRST_SLOTS, MOST_SLOTS = 32, 4096
_GAP_S = 10.0  # ends all tracks, unless steps are that long anyway


class Tracker:
    """Gives the boxes of one stream ids that last from frame to frame.

        tracker = Tracker(frame_rate=30)
        ids = tracker.update(xyxy, confidence, class_id)

    A box needs the score `conf` to start a track. Pass weaker boxes too: they keep a track alive
    while its object is partly hidden.
    """

    def __init__(self, frame_rate: float = 30, *, conf: float = 0.6) -> None:
        if not 0 < frame_rate < math.inf:
            raise InputError(f"frame_rate is {frame_rate}. Give a number above 0.")
        if not 0 <= conf <= 1:
            raise InputError(f"conf is {conf}. Give a number from 0 to 1.")
        # Imported only now: Numba takes a moment to load.
        from pipeline.analytics.kernels import motion, tracking

        self._kernels = tracking
        self._period = 1 / float(frame_rate)
        self._conf = float(conf)
        self._tracks = np.zeros(_FIRST_SLOTS, motion.TRACK)
        self._counters = np.zeros(4, np.int64)
        self._time: float | None = None
        self._last_step = math.inf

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
        boxes, scores, classes = _checked(xyxy, confidence, class_id)
        before = self._time
        now = float(time) if time is not None else 0.0 if before is None else before + self._period
        if not math.isfinite(now) or (before is not None and now < before):
            raise InputError(
                f"time goes from {before} to {now}. Use a new Tracker for each stream."
            )
        self._make_room(len(boxes))
        ids, slots = np.empty(len(boxes), np.int64), np.empty(len(boxes), np.int64)
        last_step = self._last_step
        found, step = (boxes, scores, classes, np.full(len(boxes), self._conf)), self._step_to(now)
        if self._kernels.step(self._tracks, self._counters, *found, *step, ids, slots):
            self._time, self._last_step = before, last_step
            raise InputError("A box or a score is not finite. Leave such rows out.")
        return ids

    def _make_room(self, box_count: int) -> None:
        tracks, needed = self._tracks, self._counters[self._kernels.IN_USE] + box_count
        if len(tracks) < min(needed, MOST_SLOTS):
            more = np.zeros(min(2 * needed, MOST_SLOTS) - len(tracks), tracks.dtype)
            self._tracks = np.concatenate([tracks, more])

    def _step_to(self, now: float) -> tuple[float, float, bool]:
        """Moves the clock, and returns what the kernel is told of the step."""
        dt = 0.0 if self._time is None else now - self._time
        is_after_a_gap = dt > _GAP_S and dt > 3 * self._last_step
        self._time, self._last_step = now, dt or self._last_step
        return now, dt, is_after_a_gap


def _checked(
    xyxy: ArrayLike, confidence: ArrayLike, class_id: ArrayLike | None
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.int64]]:
    """Copies of one type and layout, so that the kernel is compiled once."""
    try:
        boxes, scores = np.array(xyxy, np.float64, order="C"), np.array(confidence, np.float64)
        classes = np.array(np.zeros(scores.shape) if class_id is None else class_id, np.int64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Boxes, scores and class ids are arrays of numbers: {error}.") from None
    boxes = boxes.reshape(0, 4) if boxes.shape == (0,) else boxes
    if boxes.shape[1:] != (4,) or not scores.shape == classes.shape == boxes.shape[:1]:
        raise InputError(
            f"The shapes are {boxes.shape}, {scores.shape} and {classes.shape}. "
            "Give xyxy as (N, 4), and confidence and class_id as (N,)."
        )
    return boxes, scores, classes
