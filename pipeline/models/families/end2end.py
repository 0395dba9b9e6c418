"""YOLO26, YOLOv10 and exports with NMS inside: rows of corners, a score and a class."""

from pipeline.core.heads import BoxCoding, BoxHead, Columns
from pipeline.models.families.base import (
    MOST_ROWS_AFTER_NMS,
    UNIT_LETTERBOXED,
    Family,
    Signature,
    are_corners,
    are_shares,
    are_whole,
)
from pipeline.models.families.columns import tables_of, values_of, with_the_rest

# After a column with the picture's number: where the box, the score and the class are.
_NUMBERED = ((1, 6, 5), (1, 5, 6), (3, 2, 1))


def _head(model: Signature) -> BoxHead | None:
    wrapped = [(name, shape[1:]) for name, shape in model.shapes.items() if shape[:1] == (1,)]
    match tables_of(model) or wrapped:
        case [(name, (rows, columns))] if columns >= 6:
            values = values_of(model, Columns(name))
            is_numbered = columns == 7 and values is not None and (values[:, 0] <= 0).all()
            for box, score, class_id in _NUMBERED if is_numbered else [(0, 4, 5)]:
                if not is_numbered or _has_scores_and_classes(model, name, score, class_id):
                    head = BoxHead(
                        rows,
                        None,
                        Columns(name, box),
                        Columns(name, score),
                        BoxCoding.CENTRE if _is_turned(model) else BoxCoding.CORNERS,
                        class_ids=Columns(name, class_id),
                        needs_nms=rows > MOST_ROWS_AFTER_NMS,
                    )
                    return head if is_numbered else with_the_rest(model, head, Columns(name, 6))
    return None


def _is_turned(model: Signature) -> bool:
    return model.metadata.get("task") == "obb"


def _has_scores_and_classes(model: Signature, name: str, score: int, class_id: int) -> bool:
    rows = values_of(model, Columns(name))
    return rows is None or (are_shares(rows[:, score].clip(0)) and are_whole(rows[:, class_id]))


def has_fractions(model: Signature, output: str) -> bool:
    """Whether the boxes are centres and sizes in fractions of the input, as RT-DETR's are."""
    if "head" in model.metadata:
        return "DETR" in model.metadata["head"]
    has_sizes = model.shows(output, lambda rows: are_shares(rows[:, :4]) and rows[:, 2:4].all())
    return bool(has_sizes and not model.shows(output, are_corners))


def _is_likely(model: Signature) -> bool:
    head = _head(model)
    assert head and head.class_ids
    name, boxes = head.boxes.output, values_of(model, head.boxes)
    if boxes is None:
        return model.shapes[name][-1] == 6 or model.metadata.get("end2end") == "True"
    # With one class, YOLOv5 and YOLOX have six columns too, and a score in the last.
    return (
        _has_scores_and_classes(model, name, head.scores.start, head.class_ids.start)
        and (_is_turned(model) or are_corners(boxes))
        and "DETR" not in model.metadata.get("head", "")
    )


END2END = Family(
    "end2end",
    UNIT_LETTERBOXED,
    _head,
    _is_likely,
    layout="rows of a box, a score and a class number",
)
