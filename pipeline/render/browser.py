"""A frame's results in the form in which the page draws them."""

from functools import lru_cache
from typing import Any

import numpy as np

from pipeline.core.results import Frame
from pipeline.render import figures
from pipeline.render.style import Style, class_rgb, colour_keys


def for_the_browser(frame: Frame, style: Style, *, with_keypoints: bool) -> dict[str, Any]:
    found, rows = frame.detections, []
    texts, is_turned = figures.captions(found, style), figures.is_turned(found)
    keys = colour_keys(found, style).tolist()
    tracks = [-1] * len(found) if found.tracker_id is None else found.tracker_id.tolist()
    columns = found.xyxy.astype(float).round(1), found.confidence, found.class_id
    for row, (box, score, class_id) in enumerate(zip(*(c.tolist() for c in columns), strict=True)):
        own = {"box": box, "score": round(score, 4), "label": found.labels[class_id]}
        own |= {"caption": texts[row], "colour": _colour_of(keys[row])}
        if tracks[row] > 0:
            own["track_id"] = tracks[row]
        if is_turned[row]:
            own["corners"] = found.corners[row].tolist()
        rows.append(own)
    if with_keypoints and found.keypoints is not None:
        parts = style.parts & {"keypoints"}
        for row, points in figures.strokes(found, list(range(len(found))), parts):
            rows[row].setdefault("strokes", []).append(np.round(points, 1).tolist())
    return {
        "width": frame.width,
        "height": frame.height,
        "detections": rows,
        "outlines": {name: points.tolist() for name, points in (frame.outlines or {}).items()},
        "captions": [text for _, text in figures.whole_frame_lines(frame)],
    }


@lru_cache(maxsize=1024)
def _colour_of(key: int) -> str:
    return "#" + bytes(map(round, class_rgb(key))).hex()
