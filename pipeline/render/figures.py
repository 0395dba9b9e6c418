"""What a frame's results look like: the same in a video, an image, a preview and an overlay."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.core.detections import Detections
from pipeline.core.results import Frame
from pipeline.render.style import caption, ids_and_percents

_ARROW = 0.04  # of the picture's shorter side
Points = NDArray[np.float64]


class Marker(NamedTuple):
    """A zone or a line."""

    strokes: list[Points]
    text: str
    text_at: Points


def captions(frame: Frame) -> list[str]:
    found = frame.detections
    tracks = [-1] * len(found) if found.tracker_id is None else found.tracker_id.tolist()
    return [
        caption(found.labels, *s, t) for s, t in zip(ids_and_percents(found), tracks, strict=True)
    ]


def distinct_captions(found: Detections) -> tuple[list[int], list[str], NDArray[np.int64]]:
    """For many boxes: each caption's class and text, and each box's caption."""
    numbers = -(found.confidence * 100).round().astype(np.int64)
    if found.tracker_id is not None:
        numbers = np.where(found.tracker_id > 0, found.tracker_id, numbers)
    keys, which = np.unique(numbers * len(found.labels) + found.class_id, return_inverse=True)
    numbers, class_ids = np.divmod(keys, max(1, len(found.labels)))
    pairs = zip(class_ids.tolist(), numbers.tolist(), strict=True)
    return class_ids.tolist(), [caption(found.labels, i, -n, n) for i, n in pairs], which


def markers(frame: Frame) -> list[Marker]:
    shown = []
    for name, points in (frame.outlines or {}).items():
        # The user's function may have taken totals out.
        totals = defaultdict(int, (frame.counts or {}).get(name, {}))
        top = points[np.lexsort(points.T)[0]]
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
