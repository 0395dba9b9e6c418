"""RT-DETR and D-FINE, as their authors, Hugging Face and Ultralytics export them."""

from functools import partial

from pipeline.core.heads import Activation, BoxCoding, BoxHead, Columns
from pipeline.core.pictures import Size
from pipeline.models.families import detr, end2end
from pipeline.models.families.base import UNIT_STRETCHED, Family, Signature, are_whole

_MOST_QUERIES = 1000
_in_fractions = partial(BoxHead, coding=BoxCoding.CENTRE, normalised=True, needs_nms=False)


def _head(model: Signature) -> BoxHead | None:
    if names := detr.logits_and_boxes(model):
        rows, classes = model.shapes[names[0]]
        scores, boxes = map(Columns, names)
        return _in_fractions(rows, classes, boxes, scores, activation=Activation.SIGMOID)
    match model.shapes:
        # In pixels of `orig_target_sizes`, which is given the input's own size.
        case {"labels": (rows,), "boxes": (_, 4), "scores": (_,)}:
            boxes, scores, ids = map(Columns, ("boxes", "scores", "labels"))
            return BoxHead(
                rows, None, boxes, scores, BoxCoding.CORNERS, class_ids=ids, needs_nms=False
            )
    match list(model.shapes.items()):
        case [(name, (rows, columns))] if columns > 4 and rows <= _MOST_QUERIES:
            boxes, scores = Columns(name), Columns(name, 4)
            if columns == 6 and model.shows(name, lambda r: are_whole(r[:, 5])) is not False:
                return _in_fractions(rows, None, boxes, scores, class_ids=Columns(name, 5))
            return _in_fractions(rows, columns - 4, boxes, scores)
    return None


def _is_likely(model: Signature) -> bool:
    if names := detr.logits_and_boxes(model):
        return not detr.has_no_object_column(model, names[0])
    if len(model.shapes) > 1:
        return True
    [(name, (rows, columns))] = model.shapes.items()
    # Not the shape of YOLOv8, nor that of a map.
    is_table = columns < rows and rows * model.size.width != columns * model.size.height
    return is_table and end2end.has_fractions(model, name)


RTDETR = Family(
    "rtdetr",
    UNIT_STRETCHED,
    _head,
    _is_likely,
    Size(640, 640),
    "a box and class scores for each query",
)
