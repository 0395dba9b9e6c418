"""One good crop of each track, written when the track ends."""

from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from pipeline.core.pictures import Bytes, Size
from pipeline.core.protocols import Picture, Recorder
from pipeline.core.results import Frame
from pipeline.errors import writing
from pipeline.kernels.preprocess_cpu import to_bgr
from pipeline.sinks.paths import file_stem, with_date

_BETTER_BY = 1.15  # before another crop is worth its cost
_SURROUND = 0.1
_EDGE_PIXELS = 2
_ENDED_AFTER_S = 2.0  # longer than the tracker looks for a lost track


class _Best(NamedTuple):
    """A track's best crop so far."""

    quality: float
    label: str
    jpeg: bytes


class SnapshotWriter(Recorder):
    """Keeps the best crop of each track, and writes it when the track has ended."""

    def __init__(self, folder: str, stem: str) -> None:
        self._folder, self._stem = folder, stem
        self._best: dict[int, _Best] = {}
        self._memory = np.empty(0, np.uint8)
        self._seen_at: dict[int, float] = {}
        self._time = 0.0  # of the frame before

    def analysed(self, picture: Picture, frame: Frame) -> None:
        found = frame.detections
        if found.tracker_id is None:
            return
        found.xyxy = found.xyxy.clip(0, np.array((frame.width, frame.height) * 2, np.float32))
        ids, qualities = found.tracker_id.tolist(), _qualities(frame)
        self._seen_at |= dict.fromkeys(ids, frame.time)
        # However far apart frames are, a track outlasts one in which it is missing.
        oldest = min(self._time, frame.time - _ENDED_AFTER_S)
        self._time = frame.time
        for ended in [track for track, time in self._seen_at.items() if time < oldest]:
            del self._seen_at[ended]
            if ended in self._best:
                self._save(ended)
        known = [self._best[i].quality if i in self._best else -1 for i in ids]
        is_shown = (found.tracker_id > 0) & (found.area > 0)
        rows = np.flatnonzero((qualities > np.multiply(known, _BETTER_BY)) & is_shown)
        if len(rows):
            if len(self._memory) < picture.layout.byte_count:
                self._memory = np.empty(picture.layout.byte_count, np.uint8)
            picture.copy_to(self._memory)
        for row in rows:
            jpeg = cv2.imencode(".jpg", self._crop(picture, found.xyxy[row]))[1].tobytes()
            self._best[ids[row]] = _Best(qualities[row], found.labels[found.class_id[row]], jpeg)

    def rest(self) -> None:
        self.close()

    def close(self) -> None:
        for track in list(self._best):
            self._save(track)

    def _crop(self, picture: Picture, box: NDArray[np.float32]) -> Bytes:
        room = _SURROUND * (box[2:] - box[:2])
        x1, y1 = np.maximum(box[:2] - room, 0).astype(int).tolist()
        x2, y2 = np.minimum(np.ceil(box[2:] + room), picture.layout.size).astype(int).tolist()
        return to_bgr(self._memory, picture.layout.cropped(x1, y1, Size(x2 - x1, y2 - y1)))

    def _save(self, track: int) -> None:
        """Ids start again with every run, so an earlier file keeps its name."""
        _, label, jpeg = self._best.pop(track)
        stem = f"{self._stem}-{track}-{file_stem(label, most_bytes=40)}"
        folder = Path(with_date(self._folder))
        with writing(str(folder)):
            folder.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            path = folder / (stem + f"-{number}" * (number > 1) + ".jpg")
            with writing(str(path)), suppress(FileExistsError), path.open("xb") as file:
                file.write(jpeg)
                return


def _qualities(frame: Frame) -> NDArray[np.float64]:
    """Large and sure; neither cut by the picture's edge nor overlapped by another box."""
    low, high = np.hsplit(frame.detections.xyxy.astype(float), 2)
    areas = np.maximum((high - low).prod(1), 1)
    sides = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
    shared = sides.clip(0).prod(2)
    np.fill_diagonal(shared, 0)
    far_edges = np.subtract((frame.width, frame.height), _EDGE_PIXELS)
    is_cut = ((low < _EDGE_PIXELS) | (high > far_edges)).any(1)
    clear = (1 - 0.7 * shared.max(1, initial=0) / areas) * np.where(is_cut, 0.4, 1)
    return np.asarray(frame.detections.confidence * np.sqrt(areas) * clear)
