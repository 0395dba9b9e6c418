"""Where objects have stood since the start of a stream."""

import cv2
import numpy as np
from numpy.typing import NDArray

from pipeline.core.pictures import Size
from pipeline.core.results import Frame

_GRID = Size(160, 160)
_SPREAD_CELLS = 2.5
_FAINTEST = 12  # of 255


class HeatMap:
    """Counts the foot of each box of each frame on a coarse grid."""

    def __init__(self) -> None:
        self._counts: NDArray[np.float64] = np.zeros((0, 0))
        self._index: int | None = None

    def add(self, frame: Frame) -> None:
        grid = Size(frame.width, frame.height).within(_GRID)
        if self._counts.shape != grid[::-1]:
            self._counts = np.zeros(grid[::-1])
        if frame.index != self._index:
            x1, _, x2, y2 = frame.detections.xyxy.T
            x, y = (x1 + x2) / 2 / frame.width * grid.width, y2 / frame.height * grid.height
            cells = y.clip(0, grid.height - 1).astype(int), x.clip(0, grid.width - 1).astype(int)
            np.add.at(self._counts, cells, 1)
        self._index = frame.index

    def levels(self, size: Size) -> NDArray[np.int16]:
        """Up to 255. By the root, or one parked car would outshine every path."""
        heat = np.sqrt(cv2.GaussianBlur(self._counts, (0, 0), _SPREAD_CELLS))
        levels = cv2.resize((heat * (255 / max(heat.max(), 1e-9))).astype(np.uint8), size)
        return cv2.threshold(levels, _FAINTEST, 0, cv2.THRESH_TOZERO)[1].astype(np.int16)
