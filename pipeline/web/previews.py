"""Annotated pictures as JPEG. For one thread."""

from functools import lru_cache

import cv2

from pipeline.core.pictures import Layout, Size
from pipeline.core.protocols import Picture
from pipeline.core.results import Frame
from pipeline.render.canvas import Canvas
from pipeline.render.history import TrackHistory
from pipeline.render.painter import Painter
from pipeline.render.style import Style

WIDTHS = (320, 480, 640, 960, 1280)
_SCALER_MATRICES = {"bt709": "ITU709", "bt601": "ITU601"}
_QUALITY = (cv2.IMWRITE_JPEG_QUALITY, 80)


class Previews:
    """Draws and encodes previews, and keeps the canvases of the last few sizes."""

    def __init__(self, style: Style) -> None:
        self._style = style
        self._tools_for = lru_cache(maxsize=8)(self._new_tools)
        self._history_of = lru_cache(maxsize=256)(lambda stream: TrackHistory())

    def render(self, picture: Picture, frame: Frame, width: int) -> bytes:
        canvas, painter = self._tools_for(picture.layout, width)
        painter.history = self._history_of(frame.stream)  # streams share painters
        painter.paint(canvas.show(picture), frame)
        matrix = _SCALER_MATRICES[canvas.colour.matrix]
        bgr = canvas.frame.to_ndarray(format="bgr24", src_colorspace=matrix, threads=1)
        return cv2.imencode(".jpg", bgr, _QUALITY)[1].tobytes()

    def _new_tools(self, layout: Layout, width: int) -> tuple[Canvas, Painter]:
        canvas = Canvas(layout, Size(width, width) if width < max(layout.size) else None)
        return canvas, Painter(canvas.colour, self._style)
