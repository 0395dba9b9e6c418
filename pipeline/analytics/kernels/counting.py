"""Tracks against zones and lines. State lies beside the tracker's, by slot."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.analytics.kernels.assignment import Floats, Indices
from pipeline.analytics.kernels.motion import Tracks, kernel

SHAPE = np.dtype([("start", "i8"), ("end", "i8"), ("anchor", "f8")])  # two points make a line
# What one track has to do with one shape.
SHAPE_STATE = np.dtype(
    [
        ("serial", "i8"),
        ("id", "i8"),
        ("class_id", "i8"),
        ("side", "i8"),  # as counted. Of a line: 1 after in, -1 after out. Of a zone: 1 inside
        ("seen_side", "i8"),
        ("passed_through", "i8"),  # whether it last changed sides between the line's ends
        ("lingers", "i8"),  # near the line ever since it was counted, or first seen there
        ("x", "f8"),
        ("y", "f8"),
        ("since", "f8"),
        ("seen_at", "f8"),
    ]
)
IN, OUT = range(2)  # across a line; or entering and leaving a zone
EVENT_COLUMNS = 5  # shape, IN or OUT, track id, class id, dwell

# How far past a line a track must get: a multiple of its own jitter, so that steady boxes are
# counted exactly. To turn back, or to leave a zone, it takes a share of the box's size as well.
_JITTERS = 1.8
_WIDE = 0.2


@kernel
def count(
    tracks: Tracks,
    slots: Indices,
    now: float,
    shapes: Any,
    points: Floats,
    wanted: NDArray[np.bool_],
    size: Floats,
    states: Any,
    events: Floats,
) -> int:
    """Fills rows of `events`, and returns how many."""
    total = 0
    for slot in range(len(states)):
        for number in range(len(shapes)):
            state = states[slot, number]
            if state.serial and state.serial != tracks[slot].serial:
                # The track has ended: it leaves its zone, or stays where it last was seen.
                if shapes[number].end - shapes[number].start > 2:
                    way = OUT if state.side else -1
                elif state.id and not state.lingers and wanted[number, state.class_id]:
                    way = _settle_crossing(state)
                else:
                    way = -1
                total = _note(events, total, number, way, state)
                state.serial = 0
    for slot in slots:
        if slot < 0:
            continue
        track = tracks[slot]
        box, jitter = track.box, track.jitter  # the filter's box is the steadier
        scale = math.sqrt(box[2] * box[3])
        for number in range(len(shapes)):
            shape, state = shapes[number], states[slot, number]
            if not state.serial:
                state.side = state.seen_side = state.passed_through = 0
            state.serial, state.id = track.serial, track.id
            # Inside the picture, so that feet cut off by its edge are in a zone that reaches it.
            x = min(max(box[0], 0.5), size[0] - 0.5)
            y = min(max(box[1] + (shape.anchor - 0.5) * box[3], 0.5), size[1] - 0.5)
            outline, way = points[shape.start : shape.end], -1
            is_counted = track.id > 0 and wanted[number, track.class_id]
            if len(outline) == 2:
                state.class_id = track.class_id
                way = _pass_line(state, outline, x, y, scale, jitter)
                way = way if is_counted else -1
            elif state.side or is_counted:  # it leaves as what it entered as
                state.class_id = state.class_id if state.side else track.class_id
                margin = max(_WIDE * scale, _JITTERS * max(jitter[0], jitter[1]))
                way = _pass_zone(state, outline, x, y, margin, now)
            state.x, state.y, state.seen_at = x, y, now
            total = _note(events, total, number, way, state)
    return total


@kernel
def _note(events: Floats, total: int, number: int, way: int, state: Any) -> int:
    if way < 0:
        return total
    row = events[total]
    row[0], row[1], row[2], row[3] = number, way, state.id, state.class_id
    row[4] = state.seen_at - state.since
    return total + 1


@kernel
def _pass_line(state: Any, line: Floats, x: float, y: float, scale: float, jitter: Floats) -> int:
    """Seen from the first point to the second, in is from the left to the right."""
    ax, ay, bx, by = line[0, 0], line[0, 1], line[1, 0], line[1, 1]
    length = math.hypot(bx - ax, by - ay)
    offset = _turn(ax, ay, bx, by, x, y) / length
    noise = _JITTERS * math.hypot(jitter[0] * (by - ay), jitter[1] * (bx - ax)) / length
    side = 1 if offset > 0 else -1
    if not state.side:
        state.side, state.lingers = side, abs(offset) <= noise
    elif side != state.seen_side:
        path = (state.x, state.y, x, y)
        state.passed_through = _turn(*path, ax, ay) * _turn(*path, bx, by) <= 0
    state.seen_side = side
    if not state.id:  # its crossing waits for that
        return -1
    if abs(offset) > _WIDE * scale + noise:
        state.lingers = 0
    elif state.lingers or abs(offset) <= noise:
        return -1
    else:
        state.lingers = side != state.side
    return int(_settle_crossing(state))


@kernel
def _settle_crossing(state: Any) -> int:
    has_crossed = state.side != state.seen_side and state.passed_through
    state.side = state.seen_side
    return (IN if state.side > 0 else OUT) if has_crossed else -1


@kernel
def _pass_zone(state: Any, corners: Floats, x: float, y: float, margin: float, now: float) -> int:
    is_inside, distance = False, math.inf
    for index in range(len(corners)):
        ax, ay = corners[index - 1]
        bx, by = corners[index]
        if (ay > y) != (by > y) and x < ax + (y - ay) * (bx - ax) / (by - ay):
            is_inside = not is_inside
        along = ((x - ax) * (bx - ax) + (y - ay) * (by - ay)) / ((bx - ax) ** 2 + (by - ay) ** 2)
        along = min(max(along, 0.0), 1.0)
        distance = min(distance, math.hypot(ax + along * (bx - ax) - x, ay + along * (by - ay) - y))
    if is_inside and not state.side:
        state.side, state.since = 1, now
        return IN
    if state.side and not is_inside and distance > margin:
        state.side = 0
        return OUT
    return -1


@kernel
def _turn(ax: float, ay: float, bx: float, by: float, x: float, y: float) -> float:
    return (bx - ax) * (y - ay) - (by - ay) * (x - ax)
