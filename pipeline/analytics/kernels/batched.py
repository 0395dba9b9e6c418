"""Takes a whole batch through tracklets, objects and counts, in one call that holds no GIL.

Each stream's arrays grow by themselves, so the kernels are given their addresses. They stop at the
first frame whose stream needs more slots. `done` says how many frames are matched and counted.
"""

from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from pipeline.analytics.kernels import appearance, counting, identity, motion, objects, tracklets
from pipeline.analytics.kernels.appearance import Vectors
from pipeline.analytics.kernels.assignment import Floats, Indices
from pipeline.analytics.kernels.limits import MOST_SLOTS
from pipeline.analytics.kernels.tracklets import Sightings
from pipeline.kernels.jit import cached_njit

_TRACK, _OBJECT, _SCENE = motion.TRACK, objects.OBJECT, objects.SCENE
_SHAPE, _SHAPE_STATE = counting.SHAPE, counting.SHAPE_STATE
# The arrays of a row of `places`, each with its address, its length and its width.
_TRACKS, _COUNTERS, _OBJECTS, _SCENES, _GALLERY, _STATES, _SHAPES, _POINTS, _WANTED = range(9)


def places_of(*arrays: NDArray[Any]) -> bytes:
    """Returns a stream's row of `places`. It is invalid once any of the arrays is replaced."""
    assert len(arrays) == _WANTED + 1 and all(array.flags.c_contiguous for array in arrays)
    assert arrays[_STATES].shape == (len(arrays[_OBJECTS]), len(arrays[_SHAPES]))
    return np.array([(a.ctypes.data, len(a), a.shape[-1]) for a in arrays], np.int64).tobytes()


@intrinsic
def _at(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), emit


@cached_njit(nogil=True)
def track_batch(
    done: Indices,
    places: Indices,
    steps: Floats,
    offsets: Indices,
    xyxy: NDArray[np.float32],
    scores: NDArray[np.float32],
    classes: NDArray[np.int32],
    start_scores: Floats,
    seen: Sightings,
    looks: Indices,
    vectors: Vectors,
    held_until: Floats,
    ids: Indices,
    drops: Floats,
) -> Floats:
    """Matches boxes to tracklets in `seen`, and goes on with `count_batch` if `looks[0]` is -1.

    Otherwise it chooses boxes to look at and counts them there, and the caller goes on.
    """
    for frame in range(done[0], len(places)):
        place, own = places[frame], slice(offsets[frame], offsets[frame + 1])
        tracks = carray(_at(place[_TRACKS, 0]), place[_TRACKS, 1], _TRACK)
        counters = carray(_at(place[_COUNTERS, 0]), place[_COUNTERS, 1], np.int64)
        if len(tracks) < min(counters[tracklets.IN_USE] + own.stop - own.start, MOST_SLOTS):
            break
        now, dt, is_after_a_break = steps[frame, 0], steps[frame, 1], steps[frame, 2] > 0
        wide = xyxy[own].astype(np.float64), scores[own].astype(np.float64)
        found = (*wide, classes[own].astype(np.int64), start_scores[own])
        slots = np.empty(own.stop - own.start, np.int64)
        tracklets.step(tracks, counters, *found, now, dt, is_after_a_break, seen[own], slots)
        if looks[0] >= 0:
            width = carray(_at(place[_SCENES, 0]), 1, _SCENE)[0].size[0]
            looks[0] = appearance.choose_looks(
                tracks, slots, wide[1], start_scores[own], now, width, seen[own], looks[0]
            )
        done[0] = frame + 1
    if looks[0] >= 0:
        return np.empty((0, counting.EVENT_COLUMNS + 1))
    events: Floats = count_batch(
        done, places, steps, offsets, seen, vectors, held_until, ids, drops
    )
    return events


# Called by itself, it keeps the GIL, as it takes less time than getting that back.
@cached_njit()
def count_batch(
    done: Indices,
    places: Indices,
    steps: Floats,
    offsets: Indices,
    seen: Sightings,
    vectors: Vectors,
    held_until: Floats,
    ids: Indices,
    drops: Floats,
) -> Floats:
    """Fills `ids`, and `drops` with how far below its box each object stands.

    If `held_until` has an entry for each box, `ids` holds their saved ids. Returns the frames'
    events, each with its frame in a last column.
    """
    events, total = np.empty((0, counting.EVENT_COLUMNS + 1)), 0
    for frame in range(done[1], done[0]):
        place, own = places[frame], slice(offsets[frame], offsets[frame + 1])
        table = carray(_at(place[_OBJECTS, 0]), place[_OBJECTS, 1], _OBJECT)
        scene = carray(_at(place[_SCENES, 0]), 1, _SCENE)[0]
        if len(table) < min(scene.in_use + own.stop - own.start, MOST_SLOTS):
            break
        shapes = carray(_at(place[_SHAPES, 0]), place[_SHAPES, 1], _SHAPE)
        events = _with_room(events, total, counting.most_events(len(table), len(shapes)))
        first, slots = total, np.empty(own.stop - own.start, np.int64)
        objects.advance(table, scene, steps[frame, 0], steps[frame, 2] > 0)
        total = counting.end_objects(table, scene, events, total)
        if len(held_until):
            identity.follow_given(table, scene, seen[own], ids[own], held_until[own], slots)
        else:
            gallery = carray(_at(place[_GALLERY, 0]), (len(table), place[_GALLERY, 2]), np.float32)
            identity.step(table, scene, gallery, seen[own], vectors, slots)
        points = carray(_at(place[_POINTS, 0]), (place[_POINTS, 1], 2), np.float64)
        wanted = carray(_at(place[_WANTED, 0]), (len(shapes), place[_WANTED, 2]), np.bool_)
        states = carray(_at(place[_STATES, 0]), (len(table), len(shapes)), _SHAPE_STATE)
        total = counting.count(table, scene, slots, shapes, points, wanted, states, events, total)
        for row in range(first, total):
            events[row, -1] = frame
        for index in range(own.start, own.stop):
            slot, box = slots[index - own.start], seen[index].raw_box
            ids[index] = table[slot].id if slot >= 0 and table[slot].id else -1
            has_jumped = slot >= 0 and table[slot].has_jumped
            drops[index] = table[slot].bottom - box[1] - box[3] / 2 if has_jumped else 0.0
        done[1] = frame + 1
    return events[:total]


@cached_njit()
def _with_room(events: Floats, total: int, more: int) -> Floats:
    if total + more <= len(events):
        return events
    larger = np.empty((2 * (total + more), events.shape[1]))
    for row in range(total):
        for column in range(events.shape[1]):
            larger[row, column] = events[row, column]
    return larger
