"""Semantic segmentation: class scores for each pixel, a map of class numbers, or a matte."""

import numpy as np

from pipeline.core.heads import Choice, Positions, SemanticHead
from pipeline.models.families.base import IMAGENET, Family, Signature, are_shares, are_whole

_UNCOUNTED_CLASSES = 256


def _head(model: Signature) -> SemanticHead | None:
    # Further outputs are aids for training.
    name, shape = next(iter(model.shapes.items()))
    if len(shape) not in (2, 3):
        return None
    shape = (1, *shape)[-3:]
    is_last = not model.is_like_the_input(*shape[1:])
    depth, sides = (shape[2], shape[:2]) if is_last else (shape[0], shape[1:])
    if not model.is_like_the_input(*sides):
        return None
    choice, count = Choice.LARGEST, depth
    if depth == 1:
        is_stated = model.ends_in("ArgMax") or model.shows(
            name, lambda v: are_whole(v) and v.max() > 1
        )
        choice, count = (Choice.STATED, _UNCOUNTED_CLASSES) if is_stated else (Choice.ABOVE_HALF, 2)
    return SemanticHead(Positions(name, sides, depth, is_last, choice), count)


def is_likely(model: Signature) -> bool:
    if not (head := _head(model)) or model.is_called("depth", "disp", "heat"):
        return False
    name, _, depth, is_last, choice = head.positions
    if len(set(model.shapes.values())) > 1:
        return False
    if model.is_called("matte", "alpha", "mask", "seg") or model.ends_in("ArgMax", "Softmax"):
        return True
    if (values := model.sample().get(name)) is None:
        return depth > 3
    if depth == 1:  # a matte is nearly all 0 or 1, and a depth map is not
        is_matte = are_shares(values) and (np.abs(values - 0.5) > 0.45).mean() > 0.8
        return choice == Choice.STATED or bool(is_matte)
    adds_up = np.allclose(values.sum(axis=-1 if is_last else 0), 1, atol=0.01)
    # Neither a picture, nor heat maps of keypoints, nor features after a ReLU.
    return adds_up or (depth != 3 and bool(values.min() < -1))


SEMANTIC = Family(
    "semantic",
    IMAGENET,
    _head,
    is_likely,
    layout="a class for each pixel",
    has_one_input_format=False,
)
