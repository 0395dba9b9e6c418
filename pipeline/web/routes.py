"""What the server answers."""

import asyncio
import base64
import hashlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from pipeline.config.cameras import CHANGEABLE, check_camera, check_changes
from pipeline.config.urls import is_url
from pipeline.errors import InputError, UnknownStreamError
from pipeline.render.style import Style
from pipeline.web.control import Control
from pipeline.web.feed import Feed
from pipeline.web.guard import Guard
from pipeline.web.metrics import metrics_text
from pipeline.web.previews import WIDTHS, Previews

T = TypeVar("T")

_LARGEST_BODY_BYTES = 64 << 10
_MOST_DRAWINGS_WAITING = 32
# However many watch, previews take a third of one core at most.
_REST_FOR_EACH_SECOND_DRAWN = 2.0
_KEYS_OF_A_NEW_CAMERA = ("name", "url", "user", "password", "tls_verify", "keyframes", *CHANGEABLE)


class Routes:
    """The handlers of every route, behind the guard."""

    def __init__(
        self, control: Control, guard: Guard, feed: Feed, style: Style, threads: Executor
    ) -> None:
        self._control = control
        self._guard = guard
        self._threads = threads
        self._previews = Previews(style)
        self._drawing = asyncio.Lock()
        self._drawings_waiting = 0
        self._rested_at = 0.0
        self._page, self._policy = _page_and_policy()
        self.app = web.Application(middlewares=[self._guarded], client_max_size=_LARGEST_BODY_BYTES)
        self.app.on_response_prepare.append(self._add_headers)
        self.app.add_routes(
            [
                web.get("/", self._show_page),
                web.get("/healthz", self._health),
                web.get("/stats", self._stats),
                web.get("/metrics", self._metrics),
                web.get("/events", feed.serve, allow_head=False),
                web.get("/preview", self._preview),
                web.post("/cameras", self._add_camera),
                web.patch("/cameras/{name:.+}", self._update_camera),
                web.delete("/cameras/{name:.+}", self._remove_camera),
            ]
        )

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._guard.check_host(request)
        if self._guard.admits(request):
            return await handler(request)
        # The page holds no data, and asks for the token.
        advice = web.Response(text="Send the header 'Authorization: Bearer TOKEN'.")
        refusal = await self._show_page(request) if request.path == "/" else advice
        refusal.set_status(401)
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    async def _add_headers(self, _: web.Request, response: web.StreamResponse) -> None:
        response.headers["Content-Security-Policy"] = self._policy
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Cache-Control"] = "no-store"

    async def _show_page(self, _: web.Request) -> web.Response:
        return web.Response(text=self._page, content_type="text/html")

    async def _health(self, _: web.Request) -> web.Response:
        report = self._control.report()
        states = [stream["state"] for stream in report["streams"]]
        counts = {state: states.count(state) for state in ("running", "down")}
        faults = [report["stuck"]] if report["stuck"] else []
        faults += [f"{one['name']}: {one['fault']}" for one in report["outputs"] if one["fault"]]
        status = "stuck" if report["stuck"] else "degraded" if faults or counts["down"] else "ok"
        answer = {"status": status, **counts} | ({"faults": faults} if faults else {})
        return web.json_response(answer, status=503 if report["stuck"] else 200)

    async def _stats(self, _: web.Request) -> web.Response:
        report = self._control.report() | {"allows_changes": self._guard.allows_changes}
        return web.Response(body=msgspec.json.encode(report), content_type="application/json")

    async def _metrics(self, _: web.Request) -> web.Response:
        kind = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=metrics_text(self._control.report()), headers=kind)

    async def _preview(self, request: web.Request) -> web.Response:
        name, after = request.query.get("stream", ""), _number(request, "after", -1)
        width = next((w for w in WIDTHS if w >= _number(request, "width", 640)), WIDTHS[-1])
        if self._drawings_waiting >= _MOST_DRAWINGS_WAITING:
            raise web.HTTPServiceUnavailable(text="Too many previews are waiting.")
        self._drawings_waiting += 1
        try:
            async with self._drawing:
                await asyncio.sleep(self._rested_at - time.monotonic())
                return await self._in_thread(self._draw, name, width, after)
        finally:
            self._drawings_waiting -= 1

    def _draw(self, name: str, width: int, after: int) -> web.Response:
        try:
            newest = self._control.preview(name)
        except KeyError:
            raise web.HTTPNotFound(text="There is no such stream.") from None
        if newest is None or newest[1].index == after:
            return web.Response(status=204)
        start, frame = time.thread_time(), newest[1]
        jpeg = self._previews.render(*newest, width)
        rest = _REST_FOR_EACH_SECOND_DRAWN * min(0.1, time.thread_time() - start)
        self._rested_at = time.monotonic() + rest
        about = {"X-Frame": str(frame.index), "X-Size": f"{frame.width}x{frame.height}"}
        return web.Response(body=jpeg, content_type="image/jpeg", headers=about)

    async def _add_camera(self, request: web.Request) -> web.Response:
        keys = await _json_object(request, _KEYS_OF_A_NEW_CAMERA)
        name = keys.pop("name", None)
        try:
            camera = await self._in_thread(check_camera, name, keys, "The request")
            if not is_url(camera.url):
                raise InputError("Only network cameras can be added here. Give a camera's URL.")
            await self._in_thread(self._control.add_camera, name, camera)
        except InputError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        return web.json_response({"name": name}, status=201)

    async def _update_camera(self, request: web.Request) -> web.Response:
        name, keys = request.match_info["name"], await _json_object(request, CHANGEABLE)
        try:
            changes = await self._in_thread(check_changes, keys, "The request")
            await self._in_thread(self._control.update_camera, name, changes)
        except UnknownStreamError as error:
            raise web.HTTPNotFound(text=str(error)) from None
        except InputError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        return web.json_response({"name": name})

    async def _remove_camera(self, request: web.Request) -> web.Response:
        try:
            await self._in_thread(self._control.remove_camera, request.match_info["name"])
        except InputError as error:
            raise web.HTTPNotFound(text=str(error)) from None
        return web.Response(status=204)

    async def _in_thread(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)


async def _json_object(request: web.Request, allowed: Sequence[str]) -> dict[str, Any]:
    try:
        keys = msgspec.json.decode(await request.read(), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        keys = None
    if not keys or keys.keys() - allowed:
        raise web.HTTPBadRequest(text=f"Send a JSON object with keys from: {', '.join(allowed)}.")
    return keys


def _number(request: web.Request, key: str, default: int) -> int:
    try:
        return int(request.query.get(key, default))
    except ValueError:
        raise web.HTTPBadRequest(text=f"{key} is a whole number.") from None


def _page_and_policy() -> tuple[str, str]:
    """One document, and a policy that lets only its own style and script run."""
    folder = files("pipeline.web")
    page = (folder / "page.html").read_text("utf-8")
    policy = "default-src 'none'; connect-src 'self'; img-src data:; frame-ancestors 'none'"
    for tag, suffix in (("style", "css"), ("script", "js")):
        text = (folder / f"page.{suffix}").read_text("utf-8")
        page = page.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        policy += f"; {tag}-src 'sha256-{digest}'"
    return page, policy
