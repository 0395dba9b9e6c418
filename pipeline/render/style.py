"""How results look, the same in a video, an image and an overlay."""

import colorsys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.core.detections import Detections
from pipeline.core.pictures import Size
from pipeline.core.results import Classes

BUILT_IN_FONT = "sans"
MARKER_RGB = (255, 224, 64)  # of zones and lines
USUAL_PARTS = frozenset({"boxes", "labels", "masks", "keypoints", "trails", "zones", "counts"})
_GOLDEN_TURN = 0.618034  # steps of it keep neighbouring classes' hues far apart


class Style(NamedTuple):
    """The choices that drawing has."""

    blurred: tuple[int, ...] = ()  # class ids
    font: str = BUILT_IN_FONT
    notes: tuple[str, ...] = ()  # columns of `data` that a caption shows
    parts: frozenset[str] = USUAL_PARTS


def caption(labels: Sequence[str], class_id: int, percent: int, track: int = -1) -> str:
    name = plain_text(labels[class_id])
    return f"{name} #{track}" if track > 0 else f"{name} {percent}%"


def plain_text(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def class_rgb(class_id: int) -> tuple[float, float, float]:
    """Dark hues are paler, so that dark text reads well on every class's colour."""
    hue = (0.36 + class_id * _GOLDEN_TURN) % 1
    brightness = np.dot(colorsys.hsv_to_rgb(hue, 1, 1), (0.2126, 0.7152, 0.0722))
    return colorsys.hsv_to_rgb(hue, min(0.85, 0.42 / (1 - brightness)), 255)


def even(value: float) -> int:
    return 2 * round(value / 2)


def line_width(picture: Size) -> int:
    return max(2, even(min(picture) / 300))


def text_height(picture: Size) -> int:
    return max(12, round(min(picture) / 45))


def ids_and_percents(results: Detections | Classes) -> list[tuple[int, int]]:
    percents = (results.confidence * 100).round().astype(int)
    return list(zip(results.class_id.tolist(), percents.tolist(), strict=True))
