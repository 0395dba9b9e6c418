"""The step that finds the cuts between scenes."""

from collections.abc import Callable

import cv2
import numpy as np

from pipeline.core.motion import Thumbnail
from pipeline.core.protocols import Picture
from pipeline.core.results import Batch
from pipeline.core.steps import Step

_GRID = (32, 18)
# A missed cut only hides too much, and a false one too little. So it takes all three.
_CHANGE, _LIKENESS, _SUDDENNESS = 12.0, 0.75, 3.0


class Cuts(Step):
    """Adds the column `is_cut`. Each picture of a folder is a scene of its own."""

    needs_pictures = True

    def __init__(self, thumbnail: Callable[[Picture], Thumbnail]) -> None:
        self._thumbnail = thumbnail
        self._last: dict[str, tuple[Thumbnail, float]] = {}

    def __call__(self, batch: Batch) -> Batch:
        pairs = zip(batch.columns["stream"], batch.columns["picture"], strict=True)
        batch.columns["is_cut"] = [bool(own.file) or self._is_cut(name, own) for name, own in pairs]
        return batch

    def _is_cut(self, stream: str, picture: Picture) -> bool:
        now = cv2.resize(self._thumbnail(picture)[0], _GRID, interpolation=cv2.INTER_AREA).astype(
            np.float32
        )
        before, last_change = self._last.get(stream, (now, 0.0))
        change = float(np.abs(now - before).mean())
        self._last[stream] = now, change
        if change < max(_CHANGE, _SUDDENNESS * last_change) or min(now.std(), before.std()) < 1:
            return False
        return bool(np.corrcoef(now.ravel(), before.ravel())[0, 1] < _LIKENESS)
