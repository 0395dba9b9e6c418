"""Semantic segmentation: class scores for each pixel, a map of class numbers, or a matte."""

import numpy as np

from pipeline.core.heads import Choice, Positions, SemanticHead
from pipeline.core.pictures import InputFormat
from pipeline.models.families.base import (
    CENTRED,
    HAS_CHANNELS_LAST,
    IMAGENET,
    INPUT_NAME,
    UNIT_LETTERBOXED,
    Family,
    Signature,
    are_shares,
    are_whole,
)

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
    # A detector's grid joins channels of different kinds: scores, and the numbers of a box.
    is_mixed = model.ends_in("Concat") or any(map(are_shares, np.moveaxis(values, -is_last, 0)))
    # Neither a picture, nor heat maps of keypoints, nor features after a ReLU.
    return adds_up or (depth != 3 and bool(values.min() < -1) and not is_mixed)


def _adjust(model: Signature, takes: InputFormat) -> InputFormat:
    if model.metadata.get("task") == "semantic":
        return UNIT_LETTERBOXED
    if HAS_CHANNELS_LAST not in model.metadata:
        return takes
    # It comes from TensorFlow. Intel's models that were converted to that keep Caffe's name for
    # their input, and its order of colours.
    is_caffes = model.metadata.get(INPUT_NAME) == "data"
    return CENTRED._replace(channels="bgr" if is_caffes else "rgb")


SEMANTIC = Family(
    "semantic",
    IMAGENET,
    _head,
    is_likely,
    layout="a class for each pixel",
    has_one_input_format=False,
    adjust=_adjust,
)
