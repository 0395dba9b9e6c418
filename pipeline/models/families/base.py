"""What a model family must say about itself, and what it is told of a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pipeline.core.heads import Head, Shapes
from pipeline.core.pictures import InputFormat, Size

Sample = Mapping[str, NDArray[np.float32]]

IMAGENET = InputFormat(scale=1 / 255, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
UNIT_STRETCHED = InputFormat(scale=1 / 255)
UNIT_LETTERBOXED = InputFormat(scale=1 / 255, fit="letterbox")
YOLO_GRIDS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))  # the strides in use


@dataclass(frozen=True)
class Signature:
    """What a model shows of itself, from which its family is recognised."""

    shapes: Shapes
    size: Size
    metadata: Mapping[str, str] = field(default_factory=dict)
    # The outputs for one photograph, run only if asked for. Empty if the model cannot be run.
    sample: Callable[[], Sample] = dict

    def cells(self, strides: tuple[int, ...]) -> int:
        return sum((self.size.width // s) * (self.size.height // s) for s in strides)

    def shows(self, output: str, test: Callable[[NDArray[np.float32]], object]) -> bool | None:
        """Whether the sample passes a test. None if there is no sample."""
        values = self.sample().get(output)
        return None if values is None else bool(test(values))


@dataclass(frozen=True)
class Family:
    """One kind of export: its usual preprocessing, and how its outputs are read."""

    name: str
    takes: InputFormat
    # How to read outputs of these shapes; None if this family cannot.
    head: Callable[[Signature], Head | None]
    # Asked only when the user has named no family: do the values look like this one's?
    is_likely: Callable[[Signature], bool] = lambda _: True
    # For exports with a free height and width. None: the rectangle that fits the picture.
    usual_size: Size | None = None


def are_shares(values: NDArray[np.float32]) -> bool:
    return bool(((values > -1e-3) & (values < 1.001)).all())


def are_whole(values: NDArray[np.float32]) -> bool:
    return bool((values == values.round()).all())
