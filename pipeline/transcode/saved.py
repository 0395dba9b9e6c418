"""Reads JSON lines back, also after people have edited them. One line is in memory at a time."""

import codecs
import hashlib
import math
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from pipeline.core.detections import Labels, as_objects, unchecked
from pipeline.core.masks import Rle, is_whole
from pipeline.core.pictures import LARGEST_SIDE
from pipeline.core.results import Classes, Frame
from pipeline.errors import InputError, reason

Number = Annotated[float, Meta(ge=-1e6, le=1e6)]
Side = Annotated[int, Meta(ge=1, le=4 * LARGEST_SIDE)]
Name = Annotated[str, Meta(max_length=1000)]
Point = tuple[Number, Number]

_LONGEST_LINE_BYTES = 64 << 20
_END_BYTES = 1 << 20
_MOST_LABELS = 100_000


class Named(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """A class with its score. The label counts where the two disagree."""

    label: Name | None = None
    class_id: Annotated[int, Meta(ge=0, lt=_MOST_LABELS)] | None = None
    score: Annotated[float, Meta(ge=0, le=1e6)] = 1.0

    @property
    def name(self) -> str:
        return self.label or ("object" if self.class_id is None else str(self.class_id))


class Box(Named, kw_only=True):
    """An entry of `detections`. Only `box` is needed."""

    box: tuple[Number, Number, Number, Number]
    track_id: Annotated[int, Meta(ge=-1, lt=2**40)] | None = None
    data: dict[str, Any] | None = None
    mask: Rle | None = None
    keypoints: Annotated[list[tuple[Number, Number, Number]], Meta(max_length=1000)] | None = None
    corners: tuple[Point, Point, Point, Point] | None = None
    parent: Annotated[int, Meta(ge=0, lt=2**31)] | None = None


class Recorded(msgspec.Struct, gc=False):
    """Where a camera's picture is in its recording."""

    file: str
    time: float


class Line(msgspec.Struct, omit_defaults=True, gc=False):
    """One frame's."""

    stream: str
    frame: Annotated[int, Meta(ge=0)]
    time: Annotated[float, Meta(ge=-1e9, le=1e9)]
    width: Side
    height: Side
    detections: list[Box]
    file: str | None = None
    utc: datetime | None = None
    events: list[dict[str, Any]] | None = None
    counts: dict[str, dict[str, int | float]] | None = None
    classes: list[Named] | None = None
    text: str | None = None
    recording: Recorded | None = None
    depth: dict[str, float] | None = None
    areas: dict[str, float] | None = None
    fingerprint: str | None = None  # in a plan: of the file that it was made for


class Lives:
    """Numbers a stream's runs. Its time goes back where one was appended or a camera came back."""

    def __init__(self) -> None:
        self.number, self._time = 0, -math.inf

    def of(self, line: Line) -> int:
        self.number += line.time < self._time
        self._time = line.time
        return self.number


@dataclass(eq=False)
class Extent:
    """Where the lines of one stream, or of one of its segments, lie in the file."""

    offset: int
    first_number: int
    last_number: int = 0
    count: int = 0
    last_frame: int = -1
    neighbours: int = 0  # lines whose frame follows the one before
    is_tracked: bool = False
    counted: set[str] = field(default_factory=set)
    lives: Lives = field(default_factory=Lives)
    # By life and id: the time of the last frame that names an object, and its saved ending.
    last_named: dict[tuple[int, int], float] = field(default_factory=dict)
    endings: dict[tuple[int, int], dict[str, Any]] = field(default_factory=dict)


class SavedResults:
    """Making one reads the whole file once, so that a bad line is known before any output."""

    def __init__(self, path: str, what: str = "results", *, may_be_cut_off: bool = False) -> None:
        """`may_be_cut_off` is for a file that a run is writing, or was when it was killed."""
        self.path, self._what, self._may_be_cut_off = path, what, may_be_cut_off
        self.streams: dict[str, Extent] = {}
        self.segments: dict[str, Extent] = {}  # by the file's own name
        self.notes: dict[str, None] = {}  # columns that are second models' answers
        self.inner: set[str] = set()  # the classes that second models found
        self.lowest_untracked = math.inf
        pairs: Counter[tuple[str, int | None]] = Counter()
        for number, offset, line in self._read(0, 1):
            self._check(line, number)
            pairs.update(
                (one.name, one.class_id) for one in (*line.detections, *(line.classes or ()))
            )
            if len(pairs) > _MOST_LABELS:
                raise InputError(f"{path}:{number}: there are over {_MOST_LABELS:,} labels.")
            self._enter(self.streams.setdefault(line.stream, Extent(offset, number)), line, number)
            if line.recording:
                name = base_name(line.recording.file)
                self._enter(self.segments.setdefault(name, Extent(offset, number)), line, number)
        if not (self.streams or may_be_cut_off):
            raise InputError(f"{path} holds no {what}. Give a file that --jsonl has written.")
        self.labels = _labels_of(pairs)

    def lines(self, extent: Extent) -> Iterator[tuple[int, Line]]:
        """Each with its number. Those of other streams lie between them."""
        for number, _, line in self._read(extent.offset, extent.first_number):
            yield number, line
            if number == extent.last_number:
                return

    def all_lines(self) -> Iterator[tuple[int, Line]]:
        """As far as they were checked, since a run may still be adding to the file."""
        return self.lines(Extent(0, 1, max(own.last_number for own in self.streams.values())))

    def _read(self, offset: int, first_number: int) -> Iterator[tuple[int, int, Line]]:
        try:
            if Path(self.path).exists() and not Path(self.path).is_file():
                raise InputError(f"{self.path} is read twice, so it has to be a plain file.")
            with Path(self.path).open("rb") as file:
                file.seek(offset)
                texts = iter(partial(file.readline, _LONGEST_LINE_BYTES), b"")
                for number, text in enumerate(texts, first_number):
                    if self._may_be_cut_off and not text.endswith(b"\n"):
                        return
                    if own := text.removeprefix(codecs.BOM_UTF8).strip():
                        yield number, offset, self._decode(own, number)
                    offset += len(text)
        except OSError as error:
            raise InputError(
                f"Cannot read the {self._what} {self.path}: {reason(error)}."
            ) from None

    def _decode(self, text: bytes, number: int) -> Line:
        try:
            return _DECODER.decode(text)
        except msgspec.ValidationError as error:
            fault = str(error).replace("`", "").replace(" - at $.", " at ")
            raise InputError(f"{self.path}:{number}: this is no frame's line. {fault}.") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            advice = "Each frame is one JSON object on one line, in UTF-8."
            raise InputError(f"{self.path}:{number}: this is not valid JSON. {advice}") from None

    def _check(self, line: Line, number: int) -> None:
        fault = None
        if line.depth or line.areas:
            fault = "maps are not saved, so they cannot be drawn again. Use run with -o."
        for one in line.detections:
            if _is_in_fractions(one):
                fault = "a box seems to be in fractions. Give it in pixels."
            elif one.box[0] > one.box[2] or one.box[1] > one.box[3]:
                fault = "a box ends before it starts. Give left, top, right, bottom."
            elif one.mask and not is_whole(one.mask, (line.height, line.width)):
                fault = "a mask is damaged, or is not of the whole picture."
            if one.track_id is None and one.parent is None and one.class_id is not None:
                self.lowest_untracked = min(self.lowest_untracked, one.score)
            if one.parent is not None and len(self.inner) < _MOST_LABELS:
                self.inner.add(one.name)
            for name, value in (data := one.data or {}).items():
                if isinstance(value, str) and f"{name}_score" in data and len(self.notes) < 16:
                    self.notes[name] = None
        if fault:
            raise InputError(f"{self.path}:{number}: {fault}")

    def _enter(self, extent: Extent, line: Line, number: int) -> None:
        extent.neighbours += line.frame == extent.last_frame + 1
        extent.last_number, extent.last_frame = number, line.frame
        extent.count += 1
        extent.is_tracked = extent.is_tracked or any(one.track_id for one in line.detections)
        extent.counted = set(line.counts or extent.counted)
        life = extent.lives.of(line)
        named = [one.track_id for one in line.detections]
        for event in (e for e in line.events or () if isinstance(e.get("track_id"), int)):
            if event.get("type") != "ended":
                named.append(event["track_id"])
            elif isinstance(data := event.get("data"), dict):
                answers = {name: own for name, own in data.items() if not isinstance(own, list)}
                ending = {"data": answers, "snapshot": event.get("snapshot")}
                extent.endings[life, event["track_id"]] = {k: v for k, v in ending.items() if v}
        extent.last_named |= {(life, track): line.time for track in named if track}


_DECODER = msgspec.json.Decoder(Line, strict=False)


def _is_in_fractions(one: Box) -> bool:
    """They may reach a little past the edge. A box that a model gave, with a score, may be tiny."""
    x1, y1, x2, y2 = one.box
    return (one.class_id is None or one.score == 1) and max(one.box) < 2 and x2 > x1 and y2 > y1


def base_name(path: str) -> str:
    return PurePosixPath(path.replace("\\", "/")).name


def fingerprint_of(path: str) -> str:
    """By its size and its two ends, which is quick for a video of any length."""
    try:
        with Path(path).open("rb") as file:
            head, size = file.read(_END_BYTES), file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _END_BYTES))
            return hashlib.sha256(b"%d" % size + head + file.read()).hexdigest()[:12]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {reason(error)}.") from None


def frame_of(line: Line, labels: Labels, ids: dict[str, int], *, is_tracked: bool) -> Frame:
    """`ids` has the class of each name in the file."""
    boxes = line.detections
    tracks = [one.track_id or -1 for one in boxes]
    found = unchecked(
        np.array([one.box for one in boxes], np.float32).reshape(-1, 4),
        np.array([one.score for one in boxes], np.float32),
        np.array([ids[one.name] for one in boxes], np.int32),
        np.array(tracks, np.int64) if is_tracked else None,
        {
            name: as_objects((one.data or {}).get(name) for one in boxes)
            for name in {name for one in boxes for name in one.data or ()}
        },
        labels,
        _details(boxes),
    )
    frame = Frame(line.stream, line.frame, line.time, line.width, line.height, found, line.file)
    frame.utc, frame.events, frame.counts = line.utc, line.events or (), line.counts
    frame.text = line.text
    if line.classes:
        best = [ids[one.name] for one in line.classes], [one.score for one in line.classes]
        frame.classes = Classes(np.array(best[0], np.int32), np.array(best[1], np.float32))
    return frame


def _details(boxes: list[Box]) -> dict[str, Any]:
    details: dict[str, Any] = {}
    if any(one.mask for one in boxes):
        details["mask"] = as_objects(one.mask for one in boxes)
    if any(one.parent is not None for one in boxes):  # an edit may have taken a parent away
        parents = [
            -1 if one.parent is None or one.parent >= row else one.parent
            for row, one in enumerate(boxes)
        ]
        details["parent"] = np.array(parents, np.int32)
    for name, width in (("keypoints", 3), ("corners", 2)):
        rows = [getattr(one, name) or () for one in boxes]
        if most := max(map(len, rows), default=0):
            details[name] = np.full((len(boxes), most, width), np.nan, np.float32)
            for target, points in zip(details[name], rows, strict=True):
                target[: len(points)] = np.reshape(points, (-1, width))
    return details


def _labels_of(pairs: Counter[tuple[str, int | None]]) -> Labels:
    """Each name keeps the id that it mostly has, as that gives its colour."""
    by_id: dict[int, str] = {}
    names: set[str] = set()
    for (name, class_id), _ in pairs.most_common():
        if class_id is not None and class_id not in by_id and name not in names:
            by_id[class_id] = name
            names.add(name)
    known = (by_id.get(class_id, "") for class_id in range(max(by_id, default=-1) + 1))
    return (*known, *dict.fromkeys(name for name, _ in pairs if name not in names))
