"""Tracks in the MOTChallenge format, a file for each stream."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable

import numpy as np

from pipeline.core.results import Batch
from pipeline.sinks.files import LineFile

_ROW = "%d,%d,%.2f,%.2f,%.2f,%.2f,%.4f,-1,-1,-1\n"
_MOST_OPEN = 128


class MotFiles:
    """Writes each stream to its own file, and keeps only the latest of them open."""

    def __init__(self, path_of: Callable[[str], str | None]) -> None:
        """`path_of` gives a stream's file, which has been claimed and so is empty."""
        self._path_of = path_of
        self._files: OrderedDict[str, LineFile] = OrderedDict()

    def write(self, batch: Batch) -> None:
        texts: defaultdict[str, str] = defaultdict(str)
        for frame in batch:
            found = frame.detections
            assert found.tracker_id is not None
            corners = found.xyxy.astype(float)
            numbers = np.full(len(found), frame.index + 1)
            sides = corners[:, 2:] - corners[:, :2]
            columns = (numbers, found.tracker_id, corners[:, :2], sides, found.confidence)
            rows = np.column_stack(columns)[found.tracker_id > 0]
            texts[frame.stream] += _ROW * len(rows) % tuple(rows.ravel().tolist())
        for stream, text in texts.items():
            if text and (path := self._path_of(stream)):
                self._file(path).write(text.encode())

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _file(self, path: str) -> LineFile:
        if path not in self._files:
            self._files[path] = LineFile(path, append=True)
        self._files.move_to_end(path)
        if len(self._files) > _MOST_OPEN:
            self._files.popitem(last=False)[1].close()
        return self._files[path]
