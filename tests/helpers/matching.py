"""Compares two runs' detections."""

import numpy as np


def overlaps(box, boxes):
    shared = (np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])).clip(0).prod(1)
    return shared / ((box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(1) - shared)


def differences(ours, theirs, above):
    """For each box clear of the threshold: overlap with its match, and the gap in score."""
    found = []
    for a, b in zip(ours + theirs, theirs + ours, strict=True):
        for box, score, class_id in zip(a.xyxy, a.confidence, a.class_id, strict=True):
            if score > above:
                iou, gap = overlaps(box, b.xyxy), np.abs(score - b.confidence)
                # Neighbouring cells give nearly the same box, with another score.
                match = (iou - gap - (b.class_id != class_id)).argmax()
                found.append((iou[match] * (b.class_id[match] == class_id), gap[match]))
    return np.transpose(found)
