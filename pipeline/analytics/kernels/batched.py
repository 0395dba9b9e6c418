"""Tracks and counts a whole batch in one call that holds no GIL.

Each stream's arrays grow by themselves, so the kernel is given their addresses.
"""

from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from pipeline.analytics.kernels import counting, motion, tracking
from pipeline.analytics.kernels.assignment import Floats, Indices
from pipeline.kernels.jit import cached_njit

_TRACK, _SHAPE, _SHAPE_STATE = motion.TRACK, counting.SHAPE, counting.SHAPE_STATE


def places_of(
    tracks: motion.Tracks,
    counters: Indices,
    states: Any,
    shapes: Any,
    points: Floats,
    wanted: NDArray[np.bool_],
    size: Floats,
) -> bytes:
    """One row of `places`. It is void once any of the arrays is replaced."""
    arrays = (tracks, counters, states, shapes, points, wanted, size)
    assert all(array.flags.c_contiguous for array in arrays)
    assert states.shape == (len(tracks), len(shapes))
    lengths = (len(tracks), len(points), *wanted.shape)
    return np.array([*(array.ctypes.data for array in arrays), *lengths], np.int64).tobytes()


@intrinsic
def _at(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), emit


@cached_njit(nogil=True)
def track_batch(
    places: Indices,
    steps: Floats,
    offsets: Indices,
    xyxy: Floats,
    scores: Floats,
    classes: Indices,
    start_scores: Floats,
    most_slots: int,
    ids: Indices,
    slots: Indices,
) -> tuple[int, Floats]:
    """Stops at the first frame whose stream needs more slots.

    Returns how many frames it did, and their events, each with its frame in a last column.
    """
    events, total = np.empty((0, counting.EVENT_COLUMNS + 1)), 0
    for frame, place in enumerate(places):
        slot_count, point_count, shape_count, class_count = place[7:]
        tracks = carray(_at(place[0]), slot_count, _TRACK)
        counters = carray(_at(place[1]), 4, np.int64)
        own = slice(offsets[frame], offsets[frame + 1])
        if slot_count < min(counters[tracking.IN_USE] + own.stop - own.start, most_slots):
            return frame, events[:total]
        now, dt, is_after_a_gap = steps[frame]
        step = (now, dt, is_after_a_gap > 0)
        found = (xyxy[own], scores[own], classes[own], start_scores[own])
        tracking.step(tracks, counters, *found, *step, ids[own], slots[own])
        # A slot's old track may leave, and its new one enter, in one frame.
        room = total + 2 * slot_count * shape_count
        if len(events) < room:
            earlier, events = events, np.empty((2 * room, events.shape[1]))
            for row in range(total):
                for column in range(events.shape[1]):
                    events[row, column] = earlier[row, column]
        added = counting.count(
            tracks,
            slots[own],
            now,
            carray(_at(place[3]), shape_count, _SHAPE),
            carray(_at(place[4]), (point_count, 2), np.float64),
            carray(_at(place[5]), (shape_count, class_count), np.bool_),
            carray(_at(place[6]), 2, np.float64),
            carray(_at(place[2]), (slot_count, shape_count), _SHAPE_STATE),
            events[total:],
        )
        for row in range(total, total + added):
            events[row, -1] = frame
        total += added
    return len(places), events[:total]
