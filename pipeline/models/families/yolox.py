"""YOLOX: one output [N, 5 + classes] with a row for each cell of three grids."""

import numpy as np

from pipeline.core.heads import BoxCoding, BoxHead, Columns
from pipeline.core.pictures import InputFormat
from pipeline.models.families.base import Family, Signature

STRIDES = (8, 16, 32)
_FEW_CELLS = 4


def is_decoded(model: Signature, output: str) -> bool | None:
    """Raw centres are offsets of a few cells; decoded ones span the input."""
    return model.shows(output, lambda rows: np.median(rows[:, :2]) > _FEW_CELLS)


def lacks_objectness(model: Signature, output: str) -> bool | None:
    """YOLOv6 has YOLOX's shape, with ones in that column."""
    return model.shows(output, lambda rows: (rows[:, 4] == 1).all())


def _head(model: Signature) -> BoxHead | None:
    match list(model.shapes.items()):
        case [(name, (rows, columns))] if rows == model.cells(STRIDES) and columns > 5:
            return BoxHead(
                candidates=rows,
                class_count=columns - 5,
                boxes=Columns(name),
                objectness=Columns(name, 4),
                scores=Columns(name, 5),
                coding=BoxCoding.CENTRE if is_decoded(model, name) else BoxCoding.GRID,
                strides=STRIDES,
            )
    return None


YOLOX = Family(
    "yolox",
    InputFormat(channels="bgr", fit="letterbox_top_left"),
    _head,
    lambda model: not lacks_objectness(model, next(iter(model.shapes))),
)
