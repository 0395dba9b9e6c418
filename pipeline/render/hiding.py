"""Makes a part of a picture unreadable."""

from collections.abc import Sequence

import cv2
import numpy as np

from pipeline.core.masks import Pixels
from pipeline.core.pictures import Bytes, Size
from pipeline.render.style import Hiding

_CELLS = 6  # along a box's longer side: too few to tell a face or read a plate
_SMALLEST_CELL = 8  # pixels, where it is pixelated


def hide(areas: Sequence[Bytes], how: Hiding, black: Sequence[int], mask: Pixels | None) -> None:
    """`areas` are the same rectangle of each plane, over which `mask` is stretched."""
    if not areas[0].size:
        return
    whole = Size(*areas[0].shape[::-1])
    most = _CELLS if how == "blur" else min(_CELLS, max(1, max(whole) // _SMALLEST_CELL))
    cells = whole.within(Size(most, most))
    for area, value in zip(areas, black, strict=True):
        size = Size(*area.shape[::-1])
        cover: Bytes | cv2.typing.MatLike | int = value
        if how != "fill":
            means = cv2.resize(area, cells, interpolation=cv2.INTER_AREA)
            enlarging = cv2.INTER_LINEAR if how == "blur" else cv2.INTER_NEAREST_EXACT
            cover = cv2.resize(means, size, interpolation=enlarging)
        if mask is None:
            area[:] = cover
        else:
            touched = cv2.resize(mask * np.uint8(255), size, interpolation=cv2.INTER_AREA) > 0
            np.copyto(area, cover, where=touched)
