"""Box decoding and NMS in NumPy and OpenCV. It shares no code with the kernels, on purpose."""

import cv2
import numpy as np
from numpy.typing import NDArray

from pipeline.core.heads import Activation, BoxCoding, BoxHead, Columns, Selection
from pipeline.core.pictures import Placement, Size
from pipeline.models.graphs import Outputs

Rows = NDArray[np.float64]  # x1, y1, x2, y2, score, class


def decode_boxes(head: BoxHead, outputs: Outputs, size: Size, selection: Selection) -> Rows:
    """One frame's boxes in the model's input, best first."""

    def read(columns: Columns, count: int | None) -> Rows:
        values = outputs[columns.output]
        table = values.T if columns.transposed else values.reshape(head.candidates, -1)
        return table[:, columns.start :][:, :count].astype(np.float64)

    scores = read(head.scores, 1 if head.class_ids else None)
    if head.activation == Activation.SOFTMAX:
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        scores = (powers / powers.sum(axis=1, keepdims=True))[:, :-1]
    elif head.activation == Activation.SIGMOID:
        scores = (1 + np.tanh(scores / 2)) / 2
    classes = read(head.class_ids, 1)[:, 0] if head.class_ids else scores.argmax(axis=1)
    best = scores.max(axis=1) * (read(head.objectness, 1)[:, 0] if head.objectness else 1)
    rows = np.column_stack([_corners(head, read(head.boxes, 4), size), best, classes])
    rows = rows[best >= selection.conf]
    if selection.class_ids:
        rows = rows[np.isin(rows[:, 5], selection.class_ids)]
    if head.needs_nms and len(rows):
        boxes = np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]])
        # Moved apart, so that boxes of different classes never overlap.
        boxes[:, 0] += rows[:, 5] * (np.ptp(rows[:, :4]) + 1)
        rows = rows[
            np.array(cv2.dnn.NMSBoxes(boxes.tolist(), rows[:, 4].tolist(), 0, selection.iou), int)
        ]
    return np.asarray(rows[np.argsort(-rows[:, 4], kind="stable")])


def in_picture(rows: Rows, placement: Placement, picture: Size) -> Rows:
    scale = np.tile(np.divide(picture, placement[2:]), 2)
    corners = ((rows[:, :4] - np.tile(placement[:2], 2)) * scale).clip(0, np.tile(picture, 2))
    visible = (corners[:, 2:] > corners[:, :2]).all(axis=1)
    return np.hstack([corners[visible], rows[visible, 4:]])


def _corners(head: BoxHead, boxes: Rows, size: Size) -> Rows:
    if head.coding == BoxCoding.GRID:
        grids = [np.mgrid[: size.height // s, : size.width // s][::-1] for s in head.strides]
        cells = np.concatenate([grid.reshape(2, -1).T for grid in grids])
        strides = np.repeat(head.strides, [grid[0].size for grid in grids])[:, None]
        boxes = np.hstack([boxes[:, :2] + cells, np.exp(boxes[:, 2:].clip(max=20))]) * strides
    if head.coding != BoxCoding.CORNERS:
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    return boxes * np.tile(size, 2) if head.normalised else boxes
