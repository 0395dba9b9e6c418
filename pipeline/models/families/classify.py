"""Classifiers: one output with a logit or a probability for each class."""

from pipeline.core.heads import ClassHead
from pipeline.core.pictures import InputFormat, Size
from pipeline.models.families.base import IMAGENET, Family, Signature


def _head(model: Signature) -> ClassHead | None:
    match list(model.shapes.items()):
        case [(name, (classes,) | (classes, 1, 1))] if classes > 1:
            return ClassHead(name, classes)
    return None


def _is_yolo(model: Signature) -> bool:
    return model.metadata.get("task") == "classify"


_SIZE = Size(224, 224)
CLASSIFY = Family(
    "classify",
    IMAGENET._replace(fit="crop", crop=0.875),
    _head,
    lambda model: not _is_yolo(model),
    _SIZE,
)
YOLO_CLASSIFY = Family(
    "yolo-classify", InputFormat(scale=1 / 255, fit="crop"), _head, _is_yolo, _SIZE
)
