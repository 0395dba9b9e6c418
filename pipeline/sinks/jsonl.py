"""A frame's results as JSON: the same in files, on the page's event stream and over MQTT."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import repeat

import msgspec
import numpy as np
from numpy.typing import NDArray

from pipeline.config.text import printable
from pipeline.core.results import Batch, Classes, Counts, Detections, Event
from pipeline.kernels.rounding import rounded
from pipeline.sinks.files import LineFile


class _Detection(msgspec.Struct, omit_defaults=True, gc=False):
    """An entry of `detections`."""

    box: list[float]
    score: float
    class_id: int
    label: str
    track_id: int | None = None


class _Class(msgspec.Struct, gc=False):
    """An entry of `classes`."""

    class_id: int
    label: str
    score: float


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    """One JSON line."""

    stream: str
    frame: int
    time: float
    width: int
    height: int
    detections: list[_Detection]
    file: str | None = None
    classes: list[_Class] | None = None
    depth: dict[str, float] | None = None
    utc: datetime | None = None
    events: Sequence[Event] | None = None
    counts: Counts | None = None


class Records:
    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = np.array(labels, object)
        rounded(np.zeros(1, np.float32), 0)  # loads the kernel before a frame waits for it

    def of(self, batch: Batch) -> list[Record]:
        found = batch.detections
        # Built by map, so that no Python code runs for each box.
        detections = list(
            map(
                _Detection,
                rounded(found.xyxy, 2).tolist(),
                rounded(found.confidence, 4).tolist(),
                found.class_id.tolist(),
                self._labels[found.class_id].tolist(),
                track_ids(found),
            )
        )
        bounds = batch.offsets.tolist()
        return [
            Record(
                frame.stream,
                frame.index,
                round(frame.time, 6),
                frame.width,
                frame.height,
                detections[start:end],
                frame.file and printable(frame.file),
                None if frame.classes is None else self._classes(frame.classes),
                None if frame.depth is None else _summary(frame.depth),
                frame.utc,
                frame.events or None,
                frame.counts,
            )
            for frame, start, end in zip(batch, bounds, bounds[1:], strict=False)
        ]

    def _classes(self, best: Classes) -> list[_Class]:
        scores = rounded(best.confidence, 4).tolist()
        return list(map(_Class, best.class_id.tolist(), self._labels[best.class_id], scores))


def track_ids(found: Detections) -> Iterable[int | None]:
    if found.tracker_id is None:
        return repeat(None)
    ids = found.tracker_id.astype(object)
    ids[found.tracker_id < 0] = None
    return ids


def events_of(batch: Batch) -> list[Event]:
    """The frames' events, each with what it needs to stand alone."""
    return [
        {"stream": frame.stream, "frame": frame.index, "time": round(frame.time, 6)} | event
        for frame in batch
        for event in frame.events
    ]


def _summary(depth: NDArray[np.float32]) -> dict[str, float]:
    values = (depth.min(), np.median(depth[::4, ::4]), depth.max())
    return {k: float(f"{v:.5g}") for k, v in zip(("min", "median", "max"), values, strict=True)}


class JsonLines:
    """Writes a line for each frame."""

    def __init__(self, path: str, labels: Sequence[str]) -> None:
        self._records = Records(labels)
        self._encoder = msgspec.json.Encoder()
        self._file = LineFile(path)

    def write(self, batch: Batch) -> None:
        self._file.write(self._encoder.encode_lines(self._records.of(batch)))

    def close(self) -> None:
        self._file.close()
