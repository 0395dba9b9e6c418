"""Whether a picture has changed enough for the model to look at it."""

import math

import numpy as np
from numpy.typing import NDArray

from pipeline.core.pictures import Layout, Plane

Thumbnail = NDArray[np.float32]

_CELLS_ACROSS, _SMALLEST_CELL = 160, 4
MOST_CELLS = _CELLS_ACROSS**2
_THRESHOLDS = (5.0, 32.0)  # of 255, in a cell's mean: the lowest and the highest
_NOISE_MARGIN = 10.0  # times the median change, which is noise: over six standard deviations
_LOOK_AGAIN_S = 2.0
_AWAKE_S = 0.7  # shorter than the tick of a clock
_CLOCK_BAND = 0.12  # of the height, at the top and the bottom
_RESTLESS_S, _MEMORY_S = 2.5, 8.0


def brightness_of(layout: Layout) -> Plane:
    """Luma, or green."""
    return layout.planes[layout.colour.matrix == "rgb"]


def cells_of(plane: Plane) -> tuple[int, int, int]:
    """Their side in pixels, and how many there are down and across."""
    side = max(_SMALLEST_CELL, math.ceil(max(plane.width, plane.height) / _CELLS_ACROSS))
    side = min(side, plane.width, plane.height)
    return side, min(plane.height // side, _CELLS_ACROSS), min(plane.width // side, _CELLS_ACROSS)


class MotionGate:
    """Compares with the last picture that the model saw, so that slow changes add up.

    It uses no results, which come later and at no fixed time. So a run is repeatable.
    """

    def __init__(self) -> None:
        self._seen: Thumbnail | None = None
        self._looked_at = self._moved_at = self._awake_until = -math.inf

    def forget(self) -> None:
        """The last result cannot be repeated."""
        self._looked_at = -math.inf

    def lets_through(self, thumbnail: Thumbnail, time: float) -> bool:
        if self._seen is None or self._seen.shape != thumbnail.shape:
            self._begin(thumbnail.shape, time)
        elif self._has_changed(np.abs(thumbnail - self._seen), time):
            # A single change, such as a clock's, gets a single look.
            if time - self._moved_at < _AWAKE_S:
                self._awake_until = time + _AWAKE_S
            self._moved_at = time
        elif time >= self._awake_until and time - self._looked_at < _LOOK_AGAIN_S:
            return False
        self._seen, self._looked_at = thumbnail, time
        return True

    def _begin(self, shape: tuple[int, ...], time: float) -> None:
        band = math.ceil(_CLOCK_BAND * shape[0])
        self._bands = np.r_[:band, max(band, shape[0] - band) : shape[0]]
        self._unrest_s = np.zeros((len(self._bands), shape[1]), np.float32)
        self._stirred = np.zeros(self._unrest_s.shape, bool)
        self._second_began = time

    def _has_changed(self, change: Thumbnail, time: float) -> bool:
        changed = change > np.clip(_NOISE_MARGIN * np.median(change[::3, ::3]), *_THRESHOLDS)
        # At the edges, a cell that changes second after second is part of a burnt-in clock.
        self._stirred |= changed[self._bands]
        if time - self._second_began >= 1:
            self._unrest_s = self._unrest_s * np.float32(1 - 1 / _MEMORY_S) + self._stirred
            self._stirred[:], self._second_began = False, time
        changed[self._bands] &= self._unrest_s < _RESTLESS_S
        return bool(changed.any())
