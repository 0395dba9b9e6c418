"""YOLO26, YOLOv10 and exports with NMS inside: [N, 6] of corners in pixels, score and class."""

from pipeline.core.heads import BoxCoding, BoxHead, Columns
from pipeline.models.families.base import UNIT_LETTERBOXED, Family, Signature, are_shares, are_whole


def _head(model: Signature) -> BoxHead | None:
    match list(model.shapes.items()):
        case [(name, (rows, 6))]:
            return BoxHead(
                candidates=rows,
                class_count=None,
                boxes=Columns(name),
                scores=Columns(name, 4),
                class_ids=Columns(name, 5),
                coding=BoxCoding.CORNERS,
                needs_nms=False,
            )
    return None


def has_fractions(model: Signature, output: str) -> bool:
    """Whether the boxes are fractions of the input, as RT-DETR's are."""
    if "head" in model.metadata:
        return "DETR" in model.metadata["head"]
    return bool(model.shows(output, lambda rows: are_shares(rows[:, :4]) and rows[:, 2:4].all()))


def _is_likely(model: Signature) -> bool:
    [name] = model.shapes
    # With one class, YOLOv5 and YOLOX have six columns too, and a score in the last.
    names_classes = model.shows(name, lambda rows: are_whole(rows[:, 5])) is not False
    return names_classes and not has_fractions(model, name)


END2END = Family("end2end", UNIT_LETTERBOXED, _head, _is_likely)
