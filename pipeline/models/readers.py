"""Results that are not boxes: from a batch's output tensors to each frame's fields."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core.heads import ClassHead, DepthHead, Head, Selection
from pipeline.core.pictures import Size
from pipeline.core.protocols import NOT_FINITE, Results
from pipeline.core.results import Classes
from pipeline.kernels.tables import BOX_COLUMNS
from pipeline.models.graphs import Outputs

_SMALLEST_INVERSE_DEPTH = 1e-6


def read_tensors(
    head: Head, outputs: Outputs, placements: NDArray[np.int32], size: Size, selection: Selection
) -> Results:
    """`outputs` may be pooled memory; the fields are copies."""
    count = len(placements)
    finite = [np.isfinite(v[:count]).reshape(count, -1).all(axis=1) for v in outputs.values()]
    counts = np.where(np.all(finite, axis=0), 0, NOT_FINITE).astype(np.int32)
    fields: list[dict[str, Any]] = []
    if not counts.any():
        match head:
            case ClassHead(output):
                best = _best_classes(probabilities(outputs[output][:count]), selection)
                fields = [{"classes": classes} for classes in best]
            case DepthHead(output):
                for inverse, placement in zip(outputs[output], placements, strict=False):
                    fields.append({"depth": _depth(inverse, placement, size, selection)})
            case _:
                for index in range(count):
                    fields.append({"tensors": {n: v[index].copy() for n, v in outputs.items()}})
    return Results(np.empty((count, 0, BOX_COLUMNS), np.float32), counts, fields)


def probabilities(output: NDArray[np.float32]) -> NDArray[np.float32]:
    """A softmax of each row, unless the model has applied one."""
    rows = output.reshape(len(output), -1)
    powers = np.exp(rows - rows.max(axis=1, keepdims=True))
    applied = (rows.min(axis=1) >= 0) & (np.abs(rows.sum(axis=1) - 1) < 0.01)
    return np.where(applied[:, None], rows, powers / powers.sum(axis=1, keepdims=True))


def _best_classes(shares: NDArray[np.float32], selection: Selection) -> list[Classes]:
    wanted = np.unique(selection.class_ids or np.arange(shares.shape[1])).astype(np.int32)
    ids = wanted[np.argsort(-shares[:, wanted], axis=1, kind="stable")[:, : selection.top_k]]
    return list(map(Classes, ids, np.take_along_axis(shares, ids, axis=1)))


def _depth(
    inverse: NDArray[np.float32], placement: NDArray[np.int32], size: Size, selection: Selection
) -> NDArray[np.float32]:
    inverse = inverse.reshape(inverse.shape[-2:])
    scale = np.divide(inverse.shape[::-1], size)
    (left, top), (right, bottom) = np.cumsum(placement.reshape(2, 2) * scale, axis=0).clip(0)
    shown = inverse[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))]
    depth = selection.depth_scale / np.maximum(shown, _SMALLEST_INVERSE_DEPTH)
    return np.asarray(depth, np.float32)
