"""A CSV row for each detection."""

import csv
import io
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, repeat

import numpy as np

from pipeline.config.text import printable
from pipeline.core.results import Batch, Frame
from pipeline.runtime.health import utc_text
from pipeline.sinks.files import LineFile
from pipeline.sinks.jsonl import track_ids

_COLUMNS = (
    *("stream", "frame", "time", "file", "x1", "y1", "x2", "y2"),
    *("score", "class_id", "label", "track_id", "utc"),
)
_FORMULA_STARTS = ("=", "+", "-", "@")


class CsvRows:
    """Writes a row for each detection or class."""

    def __init__(self, path: str, labels: Sequence[str]) -> None:
        self._labels = np.array([_as_text(label) for label in labels], object)
        self._file = LineFile(path)
        self._has_header = False

    def write(self, batch: Batch) -> None:
        self._write(chain.from_iterable(map(self._rows, batch)))

    def close(self) -> None:
        try:
            self._write(())
        finally:
            self._file.close()

    def _rows(self, frame: Frame) -> Iterable[Sequence[object]]:
        found = frame.classes or frame.detections
        place = (_as_text(frame.stream), frame.index, round(frame.time, 6), _as_text(frame.file))
        corners = frame.detections.xyxy.T.astype(float).round(2).tolist()
        # Built by zip, so that no Python code runs for each box.
        return zip(
            *map(repeat, place),
            *([repeat("")] * 4 if frame.classes else corners),
            found.confidence.astype(float).round(4).tolist(),
            found.class_id.tolist(),
            self._labels[found.class_id].tolist(),
            track_ids(frame.detections),
            repeat(frame.utc and utc_text(frame.utc)),
            strict=False,
        )

    def _write(self, rows: Iterable[Sequence[object]]) -> None:
        text = io.StringIO()
        csv.writer(text).writerows(rows if self._has_header else chain([_COLUMNS], rows))
        self._has_header = True
        self._file.write(text.getvalue().encode())


@lru_cache(maxsize=256)
def _as_text(text: str | None) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    text = printable(text or "")
    is_formula = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text
