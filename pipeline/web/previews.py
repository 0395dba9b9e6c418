"""The routes that give pictures: annotated, or bare with what the browser draws on them."""

import asyncio
import base64
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import cv2
import msgspec
from aiohttp import web

from pipeline.core.pictures import Layout, Size
from pipeline.core.protocols import Picture
from pipeline.core.results import Frame
from pipeline.render import figures
from pipeline.render.canvas import Canvas
from pipeline.render.history import TrackHistory
from pipeline.render.painter import Painter
from pipeline.render.style import Style, class_rgb, colour_keys
from pipeline.web.control import Control
from pipeline.web.requests import whole_number

_WIDTHS = (320, 480, 640, 960, 1280)
_LARGE_WIDTHS = (*_WIDTHS, 1920)
_SCALER_MATRICES = {"bt709": "ITU709", "bt601": "ITU601"}
_QUALITY = (cv2.IMWRITE_JPEG_QUALITY, 80)
_MOST_WAITING = 32
# However many watch, pictures take a third of one core at most.
_REST_FOR_EACH_SECOND_DRAWN = 2.0

Newest = tuple[Picture, Frame]


class Previews:
    """One picture is drawn at a time. The canvases of the last few sizes are kept."""

    def __init__(self, control: Control, style: Style) -> None:
        self._control, self._style = control, style
        self._bare = style._replace(parts=style.parts & {"masks", "keypoints"})
        self._tools_for = lru_cache(maxsize=12)(_new_tools)
        self._history_of = lru_cache(maxsize=256)(lambda stream: TrackHistory())
        self._drawing, self._trying = asyncio.Lock(), asyncio.Lock()
        self._waiting, self._rested_at = 0, 0.0

    async def preview(self, request: web.Request) -> web.Response:
        width = _width(request, _WIDTHS)

        def answer(picture: Picture, frame: Frame) -> web.Response:
            about = {"X-Frame": str(frame.index), "X-Size": f"{frame.width}x{frame.height}"}
            jpeg = self._jpeg(picture, frame, width, self._style)
            return web.Response(body=jpeg, content_type="image/jpeg", headers=about)

        return await self._in_turn(lambda: self._newest(request), answer)

    async def picture(self, request: web.Request) -> web.Response:
        return await self._bare_picture(request, lambda: self._newest(request), None)

    async def trial(self, request: web.Request) -> web.Response:
        if not (newest := self._newest(request)):
            return web.Response(status=204)
        if self._trying.locked():
            raise web.HTTPServiceUnavailable(text="Another trial is under way.")
        async with self._trying:
            found = await asyncio.to_thread(self._control.trial, newest[1].stream, newest[0])
        return await self._bare_picture(request, lambda: newest, found)

    async def _bare_picture(
        self, request: web.Request, newest: Callable[[], Newest | None], found: Frame | None
    ) -> web.Response:
        # Asked first, so that an old picture never passes for a new stream's.
        life = self._control.lives().get(request.query.get("stream", ""))
        width = _width(request, _LARGE_WIDTHS)

        def answer(picture: Picture, frame: Frame) -> web.Response:
            jpeg = self._jpeg(picture, frame, width, self._bare)
            body = {
                "life": life,
                "frame": frame.index,
                "width": frame.width,
                "height": frame.height,
                "jpeg": base64.b64encode(jpeg).decode(),
                "detections": _detections(found or frame, self._style),
                "outlines": {name: own.tolist() for name, own in (frame.outlines or {}).items()},
                "captions": [text for _, text in figures.whole_frame_lines(frame)],
            }
            return web.Response(body=msgspec.json.encode(body), content_type="application/json")

        return await self._in_turn(newest, answer)

    def _newest(self, request: web.Request) -> Newest | None:
        after = whole_number(request, "after", -1)
        try:
            newest = self._control.preview(request.query.get("stream", ""))
        except KeyError:
            raise web.HTTPNotFound(text="There is no such stream.") from None
        return newest if newest and newest[1].index != after else None

    async def _in_turn(
        self, newest: Callable[[], Newest | None], answer: Callable[[Picture, Frame], web.Response]
    ) -> web.Response:
        def draw(picture: Picture, frame: Frame) -> web.Response:
            start = time.thread_time()
            response = answer(picture, frame)
            rest = _REST_FOR_EACH_SECOND_DRAWN * min(0.1, time.thread_time() - start)
            self._rested_at = time.monotonic() + rest
            return response

        if self._waiting >= _MOST_WAITING:
            raise web.HTTPServiceUnavailable(text="Too many previews are waiting.")
        self._waiting += 1
        try:
            async with self._drawing:
                await asyncio.sleep(self._rested_at - time.monotonic())
                own = newest()
                return await asyncio.to_thread(draw, *own) if own else web.Response(status=204)
        finally:
            self._waiting -= 1

    def _jpeg(self, picture: Picture, frame: Frame, width: int, style: Style) -> bytes:
        canvas, painter = self._tools_for(picture.layout, width, style)
        painter.history = self._history_of(frame.stream)  # streams share painters
        painter.paint(canvas.show(picture), frame)
        matrix = _SCALER_MATRICES[canvas.colour.matrix]
        bgr = canvas.frame.to_ndarray(format="bgr24", src_colorspace=matrix, threads=1)
        return cv2.imencode(".jpg", bgr, _QUALITY)[1].tobytes()


def _new_tools(layout: Layout, width: int, style: Style) -> tuple[Canvas, Painter]:
    canvas = Canvas(layout, Size(width, width) if width < max(layout.size) else None)
    return canvas, Painter(canvas.colour, style)


def _width(request: web.Request, widths: tuple[int, ...]) -> int:
    wanted = whole_number(request, "width", 640)
    return next((width for width in widths if width >= wanted), widths[-1])


def _detections(frame: Frame, style: Style) -> list[dict[str, Any]]:
    found, rows = frame.detections, []
    texts, is_turned = figures.captions(found, style), figures.is_turned(found)
    keys = colour_keys(found, style).tolist()
    columns = found.xyxy.astype(float).round(1), found.confidence, found.class_id
    for row, (box, score, class_id) in enumerate(zip(*(c.tolist() for c in columns), strict=True)):
        rows.append(
            {
                "box": box,
                "score": round(score, 4),
                "label": found.labels[class_id],
                "caption": texts[row],
                "colour": "#" + bytes(map(round, class_rgb(keys[row]))).hex(),
            }
            | ({"corners": found.corners[row].tolist()} if is_turned[row] else {})
        )
    return rows
