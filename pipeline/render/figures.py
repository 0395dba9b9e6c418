"""What a frame's results look like: the same in a video, an image, a preview and an overlay."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.core.results import Frame
from pipeline.render.style import Style, ids_and_percents

_LONGEST_COAST_S = 1.0
_ARROW = 0.04  # of the picture's shorter side
Points = NDArray[np.float64]


class Marker(NamedTuple):
    """A zone or a line."""

    strokes: list[Points]
    text: str
    text_at: Points


def boxes_at(frame: Frame, time: float | None) -> Points:
    """Between analysed frames, boxes move with their tracks."""
    found, scene = frame.detections, frame._scene
    boxes = found.xyxy.astype(float)
    if scene is None or found.tracker_id is None or time is None or time == frame.time:
        return boxes
    boxes[found.tracker_id > 0] += scene.velocities * min(time - frame.time, _LONGEST_COAST_S)
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2])
    return boxes.clip(0, (frame.width, frame.height) * 2)


def captions(frame: Frame, style: Style) -> list[str]:
    found = frame.detections
    tracks = [-1] * len(found) if found.tracker_id is None else found.tracker_id.tolist()
    return [style.caption(*s, t) for s, t in zip(ids_and_percents(found), tracks, strict=True)]


def trails(frame: Frame) -> list[tuple[int, Points]]:
    """Each with its class."""
    found = frame.detections
    if frame._scene is None or found.tracker_id is None:
        return []
    classes = found.class_id[found.tracker_id > 0].tolist()
    return list(zip(classes, frame._scene.trails, strict=True))


def markers(frame: Frame) -> list[Marker]:
    shown = []
    for name, points in frame._scene.outlines.items() if frame._scene else ():
        assert frame.counts
        totals, top = frame.counts[name], points[np.lexsort(points.T)[0]]
        if len(points) > 2:
            text = f"{name}: {totals['inside']} inside, {totals['entered']} in all"
            shown.append(Marker([np.vstack([points, points[:1]])], text, top))
            continue
        along = points[1] - points[0]
        along *= _ARROW * min(frame.width, frame.height) / np.hypot(*along)
        middle, inward = points.mean(0), np.array([-along[1], along[0]])
        tip = middle + inward
        head = np.array([tip - (inward + along) / 3, tip, tip - (inward - along) / 3])
        text = f"{name}: {totals['in']} in, {totals['out']} out"
        shown.append(Marker([points, np.array([middle, tip]), head], text, top))
    return shown
