"""YOLOv8 and YOLO11: [4 + classes, N], with centres and sizes in pixels."""

from pipeline.core.heads import BoxCoding, BoxHead, Columns
from pipeline.models.families.base import (
    UNIT_LETTERBOXED,
    YOLO_GRIDS,
    Family,
    Signature,
    are_shares,
)


def _head(model: Signature) -> BoxHead | None:
    match list(model.shapes.items()):
        case [(name, (columns, rows))] if columns > 4:
            boxes, scores = Columns(name, 0, transposed=True), Columns(name, 4, transposed=True)
            return BoxHead(rows, columns - 4, boxes, scores, BoxCoding.CENTRE)
    return None


def _is_likely(model: Signature) -> bool:
    [(name, (_, rows))] = model.shapes.items()
    if not any(rows == model.cells(strides) for strides in YOLO_GRIDS):
        return False
    # Pose models have this shape too, with key points in pixels among the scores.
    is_detector = model.metadata.get("task") == "detect"
    return is_detector or model.shows(name, lambda values: are_shares(values[4:])) is not False


YOLOV8 = Family("yolov8", UNIT_LETTERBOXED, _head, _is_likely)
