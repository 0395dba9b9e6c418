"""A contact sheet of a redaction. It shows nothing that the output hides."""

import math
from collections.abc import Iterable

import cv2
import numpy as np

from pipeline.core.pictures import RGB, Bytes, Size
from pipeline.core.protocols import Picture
from pipeline.core.results import Frame
from pipeline.outputs.saved_lines import Line
from pipeline.render.painter import Painter
from pipeline.render.style import Style

_CELL, _COLUMNS, _GAP = Size(480, 360), 4, 4
_SPREAD, _MOST = 12, 48  # pictures: at even steps, and for tracks
_SETTLED_S = 1.1  # into a track. A shorter one was seen in a frame or two


class ContactSheet:
    """Pictures spread over the whole, and further ones until each id has been seen."""

    def __init__(self, lines: Iterable[Line], count: int, style: Style) -> None:
        self._painter = Painter(RGB, style)
        self._marker = Painter(
            RGB,
            Style(parts=frozenset({"boxes", "labels", "clock"}), caption="{id}", colours="track"),
        )
        self._cells: list[Bytes] = []
        self._chosen: set[tuple[str, int]] = set()
        spread = {round((place + 0.5) * count / _SPREAD - 0.5) for place in range(_SPREAD)}
        began: dict[tuple[str, int | None], float] = {}
        room = _MOST
        for place, line in enumerate(lines):
            began = {
                (key := (line.stream, one.track_id)): began.get(key, line.time)
                for one in line.detections
                if one.track_id
            }
            is_due = any(line.file or line.time >= since + _SETTLED_S for since in began.values())
            if place in spread or (is_due and room):
                room -= place not in spread
                self._chosen.add((line.stream, line.frame))
                began = dict.fromkeys(began, math.inf)

    def offer(self, picture: Picture, hidden: Frame, marked: Frame) -> None:
        if (marked.stream, marked.index) in self._chosen:
            bgr = picture.snapshot()()
            self._painter.paint_bgr(bgr, hidden)
            small = cv2.resize(bgr, picture.layout.size.within(_CELL), interpolation=cv2.INTER_AREA)
            self._cells.append(cell := np.asarray(small, np.uint8))
            self._marker.paint_bgr(cell, marked)

    def encoded(self, suffix: str) -> bytes | None:
        if not self._cells:
            return None
        height, width = np.max([cell.shape[:2] for cell in self._cells], axis=0) + _GAP
        columns = min(_COLUMNS, len(self._cells))
        sheet = np.zeros(
            (math.ceil(len(self._cells) / columns) * height, columns * width, 3), np.uint8
        )
        for place, cell in enumerate(self._cells):
            row, column = divmod(place, columns)
            sheet[row * height :, column * width :][: cell.shape[0], : cell.shape[1]] = cell
        return cv2.imencode(suffix, sheet)[1].tobytes()
