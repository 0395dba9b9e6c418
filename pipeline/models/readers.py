"""Results that are not boxes: from a batch's output tensors to each frame's fields."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core.heads import ClassHead, DepthHead, Head, Selection
from pipeline.core.pictures import Size
from pipeline.core.protocols import NOT_FINITE, Results
from pipeline.core.results import Classes
from pipeline.core.stream_settings import ClassRule
from pipeline.kernels.tables import BOX_COLUMNS
from pipeline.models.graphs import Outputs

_SMALLEST_INVERSE_DEPTH = 1e-6


def read_tensors(
    head: Head,
    outputs: Outputs,
    placements: NDArray[np.int32],
    size: Size,
    selection: Selection,
    rules: Sequence[ClassRule | None],
) -> Results:
    """`outputs` may be pooled memory; the fields are copies."""
    count = len(placements)
    finite = [np.isfinite(v[:count]).reshape(count, -1).all(axis=1) for v in outputs.values()]
    counts = np.where(np.all(finite, axis=0), 0, NOT_FINITE).astype(np.int32)
    fields: dict[str, list[Any]]
    with np.errstate(invalid="ignore"):  # `counts` tells which frames' fields mean nothing
        match head:
            case ClassHead(output):
                shares = probabilities(outputs[output][:count])
                fields = {"classes": _best_classes(shares, selection, rules)}
            case DepthHead(output):
                maps = zip(outputs[output], placements, strict=False)
                fields = {"depth": [_depth(*pair, size, selection) for pair in maps]}
            case _:
                own = [
                    {name: v[index].copy() for name, v in outputs.items()} for index in range(count)
                ]
                fields = {"tensors": own}
    return Results(np.empty((count, 0, BOX_COLUMNS), np.float32), counts, fields)


def probabilities(output: NDArray[np.float32]) -> NDArray[np.float32]:
    """A softmax of each row, unless the model has applied one."""
    rows = output.reshape(len(output), -1)
    powers = np.exp(rows - rows.max(axis=1, keepdims=True))
    applied = (rows.min(axis=1) >= 0) & (np.abs(rows.sum(axis=1) - 1) < 0.01)
    return np.where(applied[:, None], rows, powers / powers.sum(axis=1, keepdims=True))


def _best_classes(
    shares: NDArray[np.float32], selection: Selection, rules: Sequence[ClassRule | None]
) -> list[Classes]:
    best: dict[int, Classes] = {}
    for rule in set(rules):
        frames = [index for index, own in enumerate(rules) if own is rule]
        usual = selection.class_ids or range(shares.shape[1])
        wanted, own = (rule.model_classes if rule else np.unique(usual)), shares[frames]
        order = np.argsort(-own[:, wanted], axis=1, kind="stable")[:, : selection.top_k]
        ids = wanted[order].astype(np.int32)
        best.update(
            zip(frames, map(Classes, ids, np.take_along_axis(own, ids, axis=1)), strict=True)
        )
    return [best[index] for index in range(len(rules))]


def _depth(
    inverse: NDArray[np.float32], placement: NDArray[np.int32], size: Size, selection: Selection
) -> NDArray[np.float32]:
    inverse = inverse.reshape(inverse.shape[-2:])
    scale = np.divide(inverse.shape[::-1], size)
    (left, top), (right, bottom) = np.cumsum(placement.reshape(2, 2) * scale, axis=0).clip(0)
    shown = inverse[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))]
    depth = selection.depth_scale / np.maximum(shown, _SMALLEST_INVERSE_DEPTH)
    return np.asarray(depth, np.float32)
