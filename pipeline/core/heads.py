"""What a model's outputs mean, and which of its results to report."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

Shapes = dict[str, tuple[int, ...]]  # each output's shape for one frame


class BoxCoding(IntEnum):
    """How a box's four numbers are meant."""

    CORNERS = 0  # x1, y1, x2, y2
    CENTRE = 1  # centre x, centre y, width, height
    GRID = 2  # offset within a grid cell, and the logarithm of the size, both in cells


class Activation(IntEnum):
    """What turns raw scores into probabilities."""

    NONE = 0
    SOFTMAX = 1  # over the classes and one further column that means "no object"
    SIGMOID = 2


class Columns(NamedTuple):
    """Part of an output that has a row for each candidate box."""

    output: str
    start: int = 0
    transposed: bool = False  # the candidates are on the last axis


@dataclass(frozen=True)
class BoxHead:
    """Where a detector's outputs keep their boxes, scores and classes."""

    candidates: int
    class_count: int | None  # None where the outputs do not tell
    boxes: Columns
    scores: Columns  # one for each class, or just one beside `class_ids`
    coding: BoxCoding
    objectness: Columns | None = None
    class_ids: Columns | None = None
    activation: Activation = Activation.NONE
    normalised: bool = False  # boxes are fractions of the input, not pixels
    strides: tuple[int, ...] = ()  # of the grids, for BoxCoding.GRID
    needs_nms: bool = True


@dataclass(frozen=True)
class ClassHead:
    """A classifier's output."""

    output: str  # logits or probabilities
    class_count: int


@dataclass(frozen=True)
class DepthHead:
    """A depth model's output."""

    output: str  # a map of inverse depth


@dataclass(frozen=True)
class RawHead:
    """Outputs that are handed over as they are."""

    pass


Head = BoxHead | ClassHead | DepthHead | RawHead


class Selection(NamedTuple):
    """Which of a model's results are reported."""

    conf: float = 0.25
    iou: float = 0.45
    class_ids: tuple[int, ...] = ()  # empty for all
    max_detections: int = 300
    top_k: int = 5
    depth_scale: float = 1.0
