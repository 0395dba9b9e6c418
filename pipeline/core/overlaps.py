"""How much boxes overlap."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

TWINS = "gives most objects several boxes, so it needs NMS"
_TWIN_IOU, _FEWEST, _MOST = 0.8, 6, 300


def intersection(these: NDArray[Any], those: NDArray[Any]) -> NDArray[Any]:
    """The area that two boxes share, with a row for each of `these`."""
    a, b = these[:, None], those[None]
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    return np.asarray(sides.clip(0).prod(2))


def iou(these: NDArray[Any], those: NDArray[Any]) -> NDArray[Any]:
    """Intersection over union, with a row for each of `these`."""
    a, b, shared = these[:, None], those[None], intersection(these, those)
    areas = (a[..., 2:] - a[..., :2]).prod(2) + (b[..., 2:] - b[..., :2]).prod(2)
    return np.asarray(shared / np.maximum(areas - shared, 1e-9))


def are_mostly_twins(boxes: NDArray[Any], classes: NDArray[Any]) -> bool:
    boxes, classes = boxes[:_MOST], classes[:_MOST]
    repeats = np.tril((iou(boxes, boxes) > _TWIN_IOU) & (classes[:, None] == classes), -1)
    return len(boxes) >= _FEWEST and bool(repeats.any(axis=1).mean() > 0.5)
