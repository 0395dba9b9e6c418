"""Results, as users get them. Nothing here is a view of pooled memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.errors import InputError

Event = dict[str, Any]  # as in JSON; "type" says which other keys it has
Counts = dict[str, dict[str, float]]  # totals, by the name of a zone or a line


@dataclass(frozen=True, slots=True, eq=False)
class Detections:
    """Parallel arrays with a row for each object, best score first within a frame."""

    xyxy: NDArray[np.float32]
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int32]
    tracker_id: NDArray[np.int64] | None = None

    @classmethod
    def _none(cls) -> "Detections":
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int32))

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, rows: Any) -> "Detections":
        """The rows picked by an index, a slice, a list of indices or a mask."""
        if isinstance(rows, int | np.integer):
            rows = [rows]
        tracker_id = None if self.tracker_id is None else self.tracker_id[rows]
        return Detections(self.xyxy[rows], self.confidence[rows], self.class_id[rows], tracker_id)


@dataclass(frozen=True, slots=True, eq=False)
class Classes:
    """A classifier's best classes, best first."""

    class_id: NDArray[np.int32]
    confidence: NDArray[np.float32]


class Scene(NamedTuple):
    """What drawing needs of a frame's tracks. There is a row for each box that has an id."""

    velocities: NDArray[np.float64]  # of x1, y1, x2, y2, in pixels a second
    trails: NDArray[np.float64]
    outlines: dict[str, NDArray[np.float64]]  # of zones and lines
    alive: NDArray[np.int64]  # the ids of all tracks, lost ones too


@dataclass(slots=True, eq=False)
class Frame:
    """One analysed frame. Sizes and boxes are those of the picture as a player shows it."""

    stream: str
    index: int
    time: float
    width: int
    height: int
    detections: Detections
    file: str | None = None
    _render: Callable[[], NDArray[np.uint8]] | None = field(default=None, repr=False)
    # Models that are not detectors set one of these, and leave `detections` empty.
    classes: Classes | None = None
    depth: NDArray[np.float32] | None = None  # of the whole picture, at the model's resolution
    tensors: dict[str, NDArray[np.float32]] | None = None
    utc: datetime | None = None  # of a live stream: when the picture reached this machine
    events: Sequence[Event] = ()
    counts: Counts | None = None
    _scene: Scene | None = field(default=None, repr=False)
    _picture: Any = field(default=None, repr=False)  # only in a recorder's copy

    def image(self) -> NDArray[np.uint8]:
        """A new height × width × 3 BGR array."""
        if self._render is None:
            raise InputError("Pictures are not kept. Pass keep_frames=True to Pipeline().")
        return self._render()


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    """Frames that were analysed together, of any streams.

    `detections` holds the objects of all frames; rows `offsets[i]:offsets[i + 1]` are frame i's.
    """

    frames: Sequence[Frame]
    detections: Detections
    offsets: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.frames)

    def __iter__(self) -> Iterator[Frame]:
        return iter(self.frames)
