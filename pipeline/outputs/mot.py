"""Tracks in the MOTChallenge format."""

import logging
from collections.abc import Sequence

import numpy as np

from pipeline.config.settings import Settings
from pipeline.core.protocols import Source
from pipeline.core.results import Batch, Frame
from pipeline.errors import InputError
from pipeline.outputs import paths
from pipeline.outputs.files import STANDARD_OUTPUT, OutputFiles
from pipeline.outputs.lines import LinesOutput

_ROW = b"%d,%d,%.2f,%.2f,%.2f,%.2f,%.4f,-1,-1,-1\n"


def mot_rows(frame: Frame) -> bytes:
    found = frame.detections
    assert found.tracker_id is not None
    corners = found.xyxy.astype(float)
    numbers = np.full(len(found), frame.index + 1)
    sides = corners[:, 2:] - corners[:, :2]
    columns = (numbers, found.tracker_id, corners[:, :2], sides, found.confidence)
    rows = np.column_stack(columns)[found.tracker_id > 0]
    return _ROW * len(rows) % tuple(rows.ravel().tolist())


log = logging.getLogger(__name__)


class MotOutput(LinesOutput):
    """A MOTChallenge file for each stream."""

    name = "mot"

    def __init__(self, settings: Settings, sources: Sequence[Source], files: OutputFiles) -> None:
        if settings.mot == STANDARD_OUTPUT:
            raise InputError("--mot cannot go to standard output. Give a file.")
        super().__init__(settings, sources, files)
        self._is_one_file = paths.NAME not in self.lines.pattern
        if self._is_one_file and len(sources) > 1:
            raise InputError(
                f"There are {len(sources)} streams and one MOT file. "
                f"Give --mot a folder, or a pattern like 'out/{paths.NAME}.txt'."
            )
        self._owner = sources[0].name if sources else None  # of the one file

    def pattern(self) -> str:
        return paths.pattern_of(super().pattern(), ".txt")

    def add_stream(self, source: Source) -> None:
        super().add_stream(source)
        self._owner = self._owner or source.name
        if self._is_one_file and source.name != self._owner:
            log.warning("%s gets no MOT file. For added cameras, give --mot a folder.", source.name)

    def write(self, batch: Batch) -> None:
        rows = [
            b"" if self._is_one_file and frame.stream != self._owner else mot_rows(frame)
            for frame in batch
        ]
        self.lines.write(batch, rows, b"".join)
