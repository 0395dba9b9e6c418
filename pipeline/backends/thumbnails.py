"""The thumbnails in which motion is looked for, of pictures on the host."""

import cv2
import numpy as np

from pipeline.core.motion import Thumbnail, brightness_of, cells_of
from pipeline.core.protocols import Picture


def thumbnail_of(picture: Picture) -> Thumbnail:
    plane, memory = brightness_of(picture.layout), np.empty(picture.layout.byte_count, np.uint8)
    picture.copy_to(memory)
    side, rows, columns = cells_of(plane)
    whole = plane.view(memory)[: rows * side, : columns * side]
    return cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA).astype(np.float32)
