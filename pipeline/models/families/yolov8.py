"""YOLOv8 and YOLO11: [4 + classes, N] with centres and sizes, and then any details."""

from pipeline.core.heads import BoxCoding, BoxHead, Columns
from pipeline.models.families.base import UNIT_LETTERBOXED, YOLO_GRIDS, Family, Signature
from pipeline.models.families.columns import lacks_objectness, tables_of, values_of, with_the_rest


def _head(model: Signature) -> BoxHead | None:
    match tables_of(model):
        case [(name, shape)] if min(shape) > 4:
            is_transposed = _has_a_row_for_each_cell(model, shape[1]) or shape[1] > shape[0]
            boxes, scores = Columns(name, 0, is_transposed), Columns(name, 4, is_transposed)
            head = BoxHead(shape[is_transposed], None, boxes, scores, BoxCoding.CENTRE)
            return with_the_rest(model, head, scores)
    return None


def _has_a_row_for_each_cell(model: Signature, rows: int) -> bool:
    return any(rows == model.cells(strides) for strides in YOLO_GRIDS)


def _is_likely(model: Signature) -> bool:
    head = _head(model)
    if not (head and _has_a_row_for_each_cell(model, head.candidates)):
        return False
    if head.boxes.transposed or "task" in model.metadata:
        return True
    # With its rows first, it has the shape of YOLOX and YOLOv6.
    values = values_of(model, head.scores)
    return values is not None and lacks_objectness(values)


YOLOV8 = Family(
    "yolov8",
    UNIT_LETTERBOXED,
    _head,
    _is_likely,
    layout="a box and class scores for each cell of a grid",
)
