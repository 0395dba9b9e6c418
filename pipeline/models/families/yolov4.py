"""YOLOv3 and v4: corners [N, 1, 4] as fractions of the input, and scores [N, classes]."""

from pipeline.core.heads import BoxCoding, BoxHead, Columns
from pipeline.core.pictures import Size
from pipeline.models.families.base import UNIT_STRETCHED, Family, Signature


def _head(model: Signature) -> BoxHead | None:
    match sorted(model.shapes.items(), key=lambda output: len(output[1])):
        case [(scores, (rows, classes)), (boxes, (count, 1, 4))] if count == rows:
            return BoxHead(
                rows, classes, Columns(boxes), Columns(scores), BoxCoding.CORNERS, normalised=True
            )
    return None


YOLOV4 = Family(
    "yolov4",
    UNIT_STRETCHED,
    _head,
    usual_size=Size(608, 608),
    layout="boxes of N×1×4, and class scores",
)
