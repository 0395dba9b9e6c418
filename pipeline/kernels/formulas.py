"""Arithmetic that the CPU and CUDA kernels share. Each inlines these functions.

Numba's cache looks at a kernel's own file only: after a change here, touch the kernels' files.
Constants are float32 because one float64 would widen the whole expression.
"""

import math
from typing import Any

from numpy import float32

from pipeline.core.heads import Activation, BoxCoding

ZERO, HALF, ONE, WHITE = float32(0), float32(0.5), float32(1), float32(255)
REJECTED = float32(-1)  # the score of a candidate that is out
_LARGEST_LOG_SIZE = float32(20)
_CENTRE, _GRID = int(BoxCoding.CENTRE), int(BoxCoding.GRID)
_SOFTMAX, _SIGMOID = int(Activation.SOFTMAX), int(Activation.SIGMOID)
_SHARPNESS = float32(-0.75)  # of the cubic filter, as in OpenCV and PyTorch


def taps(position: int, target_count: int, source_count: int) -> tuple[int, int, Any]:
    """The two samples around a resized pixel's centre, and the weight of the second."""
    centre = (float32(position) + HALF) * (float32(source_count) / float32(target_count)) - HALF
    centre = max(centre, ZERO)
    first = min(int(centre), source_count - 1)
    return first, min(first + 1, source_count - 1), centre - float32(first)


def cubic_tap(position: int, target_count: int, source_count: int, tap: int) -> tuple[int, Any]:
    """One of the four samples around a resized pixel's centre, and its weight."""
    centre = (float32(position) + HALF) * (float32(source_count) / float32(target_count)) - HALF
    sample = int(centre + ONE) - 2 + tap
    d = abs(centre - float32(sample))
    if d <= ONE:
        weight = ((_SHARPNESS + float32(2)) * d - (_SHARPNESS + float32(3))) * d * d + ONE
    else:
        weight = _SHARPNESS * (((d - float32(5)) * d + float32(8)) * d - float32(4))
    return min(max(sample, 0), source_count - 1), weight


def read_candidate(
    boxes: Any, scores: Any, extra: Any, rule: Any, cell: Any, frame: int, index: int
) -> tuple[Any, Any, Any, Any, Any, int, bool]:
    """Corners in the model's input, best score, its class (-1 if unknown), and finiteness."""
    steps = rule["scores"]
    start = steps[0] + frame * steps[1] + index * steps[2]
    score, class_id = scores[start], 0
    # Zero times anything finite is zero; an infinity or a NaN makes the sum a NaN.
    poison = ZERO
    for column in range(rule["score_count"]):
        value = scores[start + column * steps[3]]
        poison += ZERO * value
        if value > score:
            score, class_id = value, column
    if rule["activation"] == _SOFTMAX:
        no_object = scores[start + rule["class_count"] * steps[3]]
        poison += ZERO * no_object
        peak, total = max(score, no_object), ZERO
        for column in range(rule["class_count"] + 1):
            total += float32(math.exp(scores[start + column * steps[3]] - peak))
        score = float32(math.exp(score - peak)) / total
    elif rule["activation"] == _SIGMOID:
        score = ONE / (ONE + float32(math.exp(min(-score, float32(80)))))
    steps = rule["extra"]
    value = extra[steps[0] + frame * steps[1] + index * steps[2]]
    if rule["has_objectness"]:
        score *= value
    elif rule["has_class_ids"]:
        poison += ZERO * value
        # Rows that pad the output to its fixed length have no score, and any class.
        score = score if score > ZERO else REJECTED
        class_id = int(value) if ZERO <= value < float32(rule["class_count"]) else -1

    steps = rule["boxes"]
    start = steps[0] + frame * steps[1] + index * steps[2]
    a, b = boxes[start], boxes[start + steps[3]]
    c, d = boxes[start + 2 * steps[3]], boxes[start + 3 * steps[3]]
    poison += ZERO * a + ZERO * b + ZERO * c + ZERO * d + ZERO * score
    if rule["coding"] == _GRID:
        a, b = (a + cell[0]) * cell[2], (b + cell[1]) * cell[2]
        c = float32(math.exp(min(c, _LARGEST_LOG_SIZE))) * cell[2]
        d = float32(math.exp(min(d, _LARGEST_LOG_SIZE))) * cell[2]
    if rule["coding"] == _GRID or rule["coding"] == _CENTRE:
        a, b, c, d = a - HALF * c, b - HALF * d, a + HALF * c, b + HALF * d
    unit = rule["unit"]
    return a * unit[0], b * unit[1], c * unit[0], d * unit[1], score, class_id, poison == ZERO


def suppresses(kept: Any, other: Any, rule: Any, classes: Any) -> Any:
    """Whether two rows are reported as one class, and overlap by more than the rule's `iou`."""
    if kept[5] == other[5]:
        is_rival = rule["needs_nms"] != 0
    else:  # a model that needs no NMS still gives twins in classes that were merged
        is_rival = classes[int(kept[5]) + 1, 1] == classes[int(other[5]) + 1, 1]
    width = max(min(kept[2], other[2]) - max(kept[0], other[0]), ZERO)
    height = max(min(kept[3], other[3]) - max(kept[1], other[1]), ZERO)
    shared = width * height
    areas = (kept[2] - kept[0]) * (kept[3] - kept[1]) + (other[2] - other[0]) * (
        other[3] - other[1]
    )
    return is_rival and shared > ZERO and shared > rule["iou"] * (areas - shared)


def emit(candidate: Any, frame: Any, classes: Any, rows: Any, count: int) -> int:
    """Append a box in the picture's own pixels, unless it lies outside. Returns the new count.

    Past the end of `rows` it only counts, which tells the reader that boxes were cut.
    """
    placement, size = frame["placement"], frame["size"]
    left, top = float32(placement[0]), float32(placement[1])
    x_scale, y_scale = size[0] / float32(placement[2]), size[1] / float32(placement[3])
    x1 = min(max((candidate[0] - left) * x_scale, ZERO), size[0])
    y1 = min(max((candidate[1] - top) * y_scale, ZERO), size[1])
    x2 = min(max((candidate[2] - left) * x_scale, ZERO), size[0])
    y2 = min(max((candidate[3] - top) * y_scale, ZERO), size[1])
    if x2 > x1 and y2 > y1:
        if count < rows.shape[0]:
            rows[count, 0], rows[count, 1], rows[count, 2], rows[count, 3] = x1, y1, x2, y2
            rows[count, 4], rows[count, 5] = candidate[4], classes[int(candidate[5]) + 1, 1]
        count += 1
    return count
