"""YOLOv5, v6 and v7: [N, 5 + classes], decoded to centres and sizes in pixels."""

from pipeline.core.heads import BoxCoding, BoxHead, Columns
from pipeline.models.families import yolox
from pipeline.models.families.base import (
    UNIT_LETTERBOXED,
    YOLO_GRIDS,
    Family,
    Signature,
    are_shares,
)

_ANCHORS_IN_A_CELL = 3


def _head(model: Signature) -> BoxHead | None:
    # Older exports add each grid's raw map, of four axes.
    match [output for output in model.shapes.items() if len(output[1]) != 4]:
        case [(name, (rows, columns))] if rows > columns > 5:
            return BoxHead(
                candidates=rows,
                class_count=columns - 5,
                boxes=Columns(name),
                objectness=Columns(name, 4),
                scores=Columns(name, 5),
                coding=BoxCoding.CENTRE,
            )
    return None


def _is_likely(model: Signature) -> bool:
    name, (rows, _) = min(model.shapes.items(), key=lambda output: len(output[1]))
    if any(rows == _ANCHORS_IN_A_CELL * model.cells(strides) for strides in YOLO_GRIDS):
        return model.shows(name, lambda values: are_shares(values[:, 4:])) is not False
    return any(rows == model.cells(strides) for strides in YOLO_GRIDS) and (
        yolox.is_decoded(model, name) is not False
    )


YOLOV5 = Family("yolov5", UNIT_LETTERBOXED, _head, _is_likely)
