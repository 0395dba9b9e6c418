"""A frame's results as events of an ASS subtitle track."""

import math
from collections import defaultdict
from functools import lru_cache
from itertools import pairwise

import numpy as np

from pipeline.core.pictures import Size
from pipeline.core.results import Frame
from pipeline.render import figures
from pipeline.render.history import TrackHistory
from pipeline.render.style import (
    MARKER_RGB,
    caption,
    class_rgb,
    ids_and_percents,
    line_width,
    text_height,
)

_HEADER = """[Script Info]
ScriptType: v4.00+
PlayResX: {width}
PlayResY: {height}
WrapStyle: 2
ScaledBorderAndShadow: yes
YCbCr Matrix: None

[V4+ Styles]
Format: Name, Fontname, Fontsize, PrimaryColour, SecondaryColour, OutlineColour, BackColour, \
Bold, Italic, Underline, StrikeOut, ScaleX, ScaleY, Spacing, Angle, BorderStyle, Outline, \
Shadow, Alignment, MarginL, MarginR, MarginV, Encoding
Style: Box,Arial,{font},&H0,&H0,&H0,&H0,0,0,0,0,100,100,0,0,1,0,0,7,0,0,0,1
Style: Label,Arial,{font},&H0,&H0,&H0,&H0,0,0,0,0,100,100,0,0,3,{pad},0,7,0,0,0,1

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
"""
# ASS has no escape for a backslash; an invisible word joiner parts it from what follows.
_AS_TEXT = str.maketrans({"\\": "\\\u2060", "{": "\\{", "}": "\\}"})
_MARKER = "&H{2:02X}{1:02X}{0:02X}&".format(*MARKER_RGB)
_LEFT, _RIGHT = 7, 9  # alignments, by the top edge


class Script:
    """Turns frames into the subtitle events of one stream."""

    def __init__(self, size: Size) -> None:
        self._size = size
        self._history = TrackHistory()
        self._line = line_width(size)
        self._font = round(text_height(size) * 1.2)  # ASS gives the height of a whole line
        self._pad = max(1, self._font // 10)
        self._label_height = self._font + 2 * self._pad
        self._caption = lru_cache(maxsize=4096)(self._make_caption)

    def header(self) -> bytes:
        return _HEADER.format(font=self._font, pad=self._pad, **self._size._asdict()).encode()

    def events(self, frame: Frame, time: float | None = None) -> list[str]:
        """Each as Matroska stores it, less the number that comes first."""
        if frame.classes:
            step = self._label_height + self._line
            best = ids_and_percents(frame.classes)[: self._size.height // step]
            names = frame.detections.labels
            return [
                self._label(self._line, step * row, caption(names, *s), _colour(s[0]))
                for row, s in enumerate(best, 1)
            ]
        self._history.add(frame)
        scale = np.divide(self._size, (frame.width, frame.height))
        boxes = (
            (self._history.boxes_at(frame, time) * (*scale, *scale)).round().astype(int).tolist()
        )
        colours = map(_colour, frame.detections.class_id.tolist())
        objects = list(zip(boxes, colours, figures.captions(frame), strict=True))
        paths: defaultdict[str, str] = defaultdict(str)
        labels = []
        for box, colour, text in objects[::-1]:  # weakest first, so that the best lie on top
            paths[colour] += self._outline(*box)
            labels.append(self._label(box[0], box[1], text, colour))
        for marker in figures.markers(frame):
            paths[_MARKER] += "".join(self._stroke(stroke * scale) for stroke in marker.strokes)
            x, y = (marker.text_at * scale).astype(int).tolist()
            labels.append(self._label(x, y, marker.text, _MARKER))
        return [
            rf"0,Box,,0,0,0,,{{\pos(0,0)\1c{colour}\p1}}{path}" for colour, path in paths.items()
        ] + labels

    def _stroke(self, points: figures.Points) -> str:
        """ASS fills shapes, so each piece is a thin rectangle."""
        path = ""
        for (x1, y1), (x2, y2) in pairwise(points.tolist()):
            half = self._line / 2 / math.hypot(x2 - x1, y2 - y1)
            dx, dy = (y2 - y1) * half, (x1 - x2) * half
            corners = (x1 + dx, y1 + dy, x2 + dx, y2 + dy, x2 - dx, y2 - dy, x1 - dx, y1 - dy)
            path += "m {:.0f} {:.0f} l {:.0f} {:.0f} {:.0f} {:.0f} {:.0f} {:.0f} ".format(*corners)
        return path

    def _outline(self, x1: int, y1: int, x2: int, y2: int) -> str:
        """The inner rectangle runs the other way round, which makes it a hole."""
        outer = f"m {x1} {y1} l {x2} {y1} {x2} {y2} {x1} {y2} "
        x1, y1, x2, y2 = x1 + self._line, y1 + self._line, x2 - self._line, y2 - self._line
        has_hole = x1 < x2 and y1 < y2
        return f"{outer}m {x1} {y1} l {x1} {y2} {x2} {y2} {x2} {y1} " if has_hole else outer

    def _label(self, x: int, y: int, words: str, colour: str) -> str:
        text, most_width = self._caption(words, colour)
        top = y - self._label_height if y >= self._label_height else y
        # The player picks the font, so a label that may not fit hangs from the right edge.
        fits = x + most_width <= self._size.width
        align, x = (_LEFT, x + self._pad) if fits else (_RIGHT, self._size.width - self._pad)
        return rf"1,Label,,0,0,0,,{{\an{align}\pos({x},{top + self._pad}){text}"

    def _make_caption(self, text: str, colour: str) -> tuple[str, float]:
        width = self._font * sum(0.6 if c.isascii() else 1 for c in text) + 2 * self._pad
        return rf"\3c{colour}}}{text.translate(_AS_TEXT)}", width


@lru_cache(maxsize=1024)
def _colour(class_id: int) -> str:
    return "&H{2:02X}{1:02X}{0:02X}&".format(*map(round, class_rgb(class_id)))
