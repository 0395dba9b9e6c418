"""Detectors whose boxes, scores and classes are outputs of their own."""

from dataclasses import replace

import numpy as np

from pipeline.core.heads import Activation, BoxCoding, BoxHead, Columns
from pipeline.core.pictures import InputFormat, Size
from pipeline.models.families.base import (
    IMAGENET,
    MOST_ROWS_AFTER_NMS,
    UNIT_LETTERBOXED,
    YOLO_GRIDS,
    Family,
    Signature,
    are_corners,
    are_shares,
    are_whole,
)
from pipeline.models.families.columns import values_of
from pipeline.models.families.distances import are_undecoded


def _head(model: Signature) -> BoxHead | None:
    shapes = {n: s for n, s in model.shapes.items() if s and "raw_" not in n and "anchor" not in n}
    tables = [name for name, shape in shapes.items() if len(shape) == 2 and shape[1] in (4, 5)]
    if len({shapes[name][0] for name in tables}) != 1:  # none, or one for each of several grids
        return None
    name = max(tables, key=lambda n: ("box" in n.lower() or n == "dets", shapes[n][1] == 4))
    rows, width = shapes.pop(name)
    values = values_of(model, Columns(name))
    coding = BoxCoding.CORNERS if values is None or are_corners(values) else BoxCoding.CENTRE
    needs_nms = rows > MOST_ROWS_AFTER_NMS
    head = BoxHead(rows, 1, Columns(name), Columns(name, 4), coding, needs_nms=needs_nms)
    singles = [n for n, shape in shapes.items() if shape in ((rows,), (rows, 1))]
    ids = next((n for n in singles if "class" in n.lower() or "label" in n.lower()), None)
    if ids is None and len(singles) + (width == 5) == 2:
        ids = next((n for n in singles[::-1] if model.shows(n, are_whole)), None)
    scores = [n for n in singles if n != ids]
    if width == 5 or len(scores) == 1:
        head = replace(head, scores=head.scores if width == 5 else Columns(scores[0]))
        is_score = width == 4 or model.shows(name, lambda r: are_shares(r[:, 4].clip(0)))
        if is_score is False or (shapes and not singles):
            return None
        return replace(head, class_ids=Columns(ids), class_count=None) if ids else head
    match [(n, shape) for n, shape in shapes.items() if len(shape) == 2 and rows in shape]:
        case [(table, shape)] if not singles:
            is_transposed = shape[0] != rows
            return _with_scores(
                model, head, Columns(table, 0, is_transposed), shape[not is_transposed]
            )
    return None


def _with_scores(model: Signature, head: BoxHead, scores: Columns, count: int) -> BoxHead | None:
    head, values = replace(head, scores=scores, class_count=count), values_of(model, scores)
    if values is None:
        return head
    # SSD has a first column for the background, which wins nearly everywhere.
    has_background = count > 1 and (values.argmax(axis=1) == 0).mean() > 0.9
    if has_background and np.allclose(values.sum(axis=1), 1, atol=0.01):
        return replace(head, scores=scores._replace(start=1), class_count=count - 1)
    if are_shares(values):
        return head
    return replace(head, activation=Activation.SIGMOID) if values.max(1).min() < 0 else None


def _is_likely(model: Signature) -> bool:
    head = _head(model)
    assert head
    is_a_grid = any(head.candidates % model.cells(strides) == 0 for strides in YOLO_GRIDS)
    return not (is_a_grid and are_undecoded(model, head.boxes))


def _tensorflow_head(model: Signature) -> BoxHead | None:
    head = _head(model)
    return head and replace(head, coding=BoxCoding.Y_FIRST, normalised=True)


def _rfdetr_head(model: Signature) -> BoxHead | None:
    match model.shapes:
        case {"dets": (rows, 4), "labels": (_, count)} if len(model.shapes) == 2:
            boxes, scores = Columns("dets"), Columns("labels")
            head = BoxHead(rows, count, boxes, scores, BoxCoding.CENTRE, needs_nms=False)
            return replace(head, activation=Activation.SIGMOID, normalised=True)
    return None


SPLIT = Family(
    "split",
    UNIT_LETTERBOXED,
    _head,
    _is_likely,
    layout="boxes, and apart from them scores or classes",
    is_last_resort=True,
    has_one_input_format=False,
)
TENSORFLOW = Family(
    "tensorflow",
    InputFormat(),
    _tensorflow_head,
    lambda model: model.is_called("detection_boxes"),
    layout="detection_boxes with y first, and scores and classes",
)
RFDETR = Family(
    "rfdetr", IMAGENET, _rfdetr_head, usual_size=Size(560, 560), layout="dets, and logits as labels"
)
