"""A CSV row for each detection."""

import csv
import io
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, islice, repeat

import msgspec

from pipeline.config.text import printable
from pipeline.core.events import utc_text
from pipeline.core.results import Batch, Frame
from pipeline.sinks.jsonl import box_data, frame_data, track_ids

_COLUMNS = (
    *("stream", "frame", "time", "file", "x1", "y1", "x2", "y2"),
    *("score", "class_id", "label", "track_id", "utc"),
)
_DATA_COLUMNS = ("data", "frame_data")
_FORMULA_STARTS = ("=", "+", "-", "@")


Rows = Iterable[Sequence[object]]


def header(*, has_data: bool) -> bytes:
    """The names in `data` are not known when this is written, so it goes in as JSON."""
    return encode_rows([[_COLUMNS + _DATA_COLUMNS * has_data]])


def rows_of(batch: Batch, *, has_data: bool) -> list[Rows]:
    """For each frame, a row for each of its detections or classes."""
    of_boxes, rows = iter(box_data(batch)), []
    for frame, data in zip(batch, frame_data(batch), strict=False):
        more: list[Iterable[str]] = []
        if has_data:
            own = [_as_json(item) for item in islice(of_boxes, len(frame.detections))]
            more = [repeat("") if frame.classes else own, repeat(_as_json(data))]
        rows.append(_rows(frame, more))
    return rows


def encode_rows(frames: Sequence[Rows]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(chain.from_iterable(frames))
    return text.getvalue().encode()


def _rows(frame: Frame, more: list[Iterable[str]]) -> Rows:
    found = frame.classes or frame.detections
    place = (_as_text(frame.stream), frame.index, round(frame.time, 6), _as_text(frame.file))
    corners, class_ids = frame.detections.xyxy.T.astype(float).round(2), found.class_id.tolist()
    # Built by zip, so that no Python code runs for each box.
    return zip(
        *map(repeat, place),
        *([repeat("")] * 4 if frame.classes else corners.tolist()),
        found.confidence.astype(float).round(4).tolist(),
        class_ids,
        map(_as_text, map(frame.detections.labels.__getitem__, class_ids)),
        track_ids(frame.detections),
        repeat(frame.utc and utc_text(frame.utc)),
        *more,
        strict=False,
    )


def _as_json(data: object) -> str:
    """An object starts with a brace, which no spreadsheet takes for a formula."""
    return msgspec.json.encode(data).decode() if data else ""


@lru_cache(maxsize=4096)
def _as_text(text: str | None) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    text = printable(text or "")
    is_formula = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text
