"""Depth in the MiDaS style: one map of inverse depth, in the shape of the input."""

from pipeline.core.heads import DepthHead
from pipeline.models.families.base import IMAGENET, Family, Signature


def _head(model: Signature) -> DepthHead | None:
    match list(model.shapes.items()):
        case [(name, (_, _) | (1, _, _))]:
            return DepthHead(name)
    return None


def _is_likely(model: Signature) -> bool:
    [(*_, height, width)] = model.shapes.values()
    return any((width * step, height * step) == model.size for step in (1, 2, 4))


DEPTH = Family("depth", IMAGENET._replace(resize="cubic"), _head, _is_likely)
