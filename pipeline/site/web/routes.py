"""Every route, behind the guard, and those that tell how the run is doing."""

import time
from datetime import datetime
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from pipeline.config.times import zone_of
from pipeline.errors import ConflictError, InputError, PipelineError, UnknownStreamError
from pipeline.site.web.cameras import Cameras
from pipeline.site.web.control import Control
from pipeline.site.web.document import page_and_policy
from pipeline.site.web.feed import Feed
from pipeline.site.web.guard import Guard
from pipeline.site.web.history import Archive, History
from pipeline.site.web.metrics import metrics_text
from pipeline.site.web.previews import PreviewRoutes
from pipeline.site.web.recent import Recent

_LARGEST_BODY_BYTES = 64 << 10
_PUBLIC = ("/", "/healthz")  # the page holds no data, and a stranger gets only the status
_OVERVIEW_LASTS_S = 0.25  # so that many pages cost no more than a few
_OF_THE_RUN = ("model", "device", "precision", "seconds", "stuck", "overloaded")
_OF_A_STREAM = (
    *("name", "state", "fault", "live", "delivered", "dropped", "reconnects"),
    *("recent_latency_ms", "counts"),
)


class Routes:
    """Makes the application."""

    def __init__(
        self,
        control: Control,
        guard: Guard,
        feed: Feed,
        recent: Recent,
        archive: Archive,
    ) -> None:
        self._control, self._guard, self._recent = control, guard, recent
        self._page, self._policy = page_and_policy()
        self._zone = zone_of(archive.timezone)
        self._features = {
            "allows_changes": guard.allows_changes,
            "has_store": bool(archive.store),
            "clip_after": archive.clip_after if archive.clips else None,
        }
        self._last_overview = 0.0, b""
        previews, history = PreviewRoutes(control), History(archive, recent)
        cameras = Cameras(control, has_store=bool(archive.store))
        self.app = web.Application(middlewares=[self._guarded], client_max_size=_LARGEST_BODY_BYTES)
        self.app.on_response_prepare.append(self._add_headers)
        self.app.add_routes(
            [
                web.get("/", self._show_page),
                web.get("/healthz", self._health),
                web.get("/stats", self._stats),
                web.get("/metrics", self._metrics),
                web.get("/overview", self._overview),
                web.get("/events", feed.serve, allow_head=False),
                web.get("/preview", previews.preview),
                web.get("/picture", previews.picture),
                web.post("/trial", previews.trial),
                web.post("/cameras", cameras.add),
                web.get("/cameras/{name:.+}", cameras.read),
                web.patch("/cameras/{name:.+}", cameras.update),
                web.delete("/cameras/{name:.+}", cameras.remove),
                web.get("/history/events", history.events),
                web.get("/history/counts", history.counts),
                web.get("/history/streams", history.streams),
                web.get("/clips/{name:.+}", history.clip),
            ]
        )

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._guard.check_host(request)
        if (request.path in _PUBLIC and request.method in ("GET", "HEAD")) or self._guard.admits(
            request
        ):
            try:
                return await handler(request)
            except PipelineError as error:
                return web.Response(text=str(error), status=_status_of(error))
            finally:
                if request.method != "GET":
                    self._last_overview = 0.0, b""
        advice = "Send the header 'Authorization: Bearer TOKEN'."
        return web.Response(text=advice, status=401, headers={"WWW-Authenticate": "Bearer"})

    async def _add_headers(self, _: web.Request, response: web.StreamResponse) -> None:
        response.headers["Content-Security-Policy"] = self._policy
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Cache-Control"] = "no-store"

    async def _show_page(self, _: web.Request) -> web.Response:
        return web.Response(text=self._page, content_type="text/html")

    async def _health(self, request: web.Request) -> web.Response:
        report = self._control.report()
        states = [stream["state"] for stream in report["streams"]]
        counts = {state: states.count(state) for state in ("running", "down")}
        faults = _faults_of(report)
        status = "stuck" if report["stuck"] else "degraded" if faults or counts["down"] else "ok"
        details = counts | ({"faults": faults} if faults else {})
        answer = {"status": status} | (details if self._guard.may_read(request) else {})
        return web.json_response(answer, status=503 if report["stuck"] else 200)

    async def _stats(self, _: web.Request) -> web.Response:
        report = self._control.report() | {"allows_changes": self._guard.allows_changes}
        return web.Response(body=msgspec.json.encode(report), content_type="application/json")

    async def _metrics(self, _: web.Request) -> web.Response:
        kind = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=metrics_text(self._control.report()), headers=kind)

    async def _overview(self, _: web.Request) -> web.Response:
        if time.monotonic() > self._last_overview[0]:
            body = msgspec.json.encode(self._new_overview())
            self._last_overview = time.monotonic() + _OVERVIEW_LASTS_S, body
        return web.Response(body=self._last_overview[1], content_type="application/json")

    def _new_overview(self) -> dict[str, Any]:
        report, instances = self._control.report(), self._control.instances()
        streams = [
            {key: stream.get(key) for key in _OF_A_STREAM}
            | {
                "life": instances.get(stream["name"]),
                "alerts": self._recent.open_alerts(stream["name"]),
            }
            for stream in report["streams"]
            if stream["state"] != "removed"
        ]
        about = {key: report[key] for key in _OF_THE_RUN} | self._features
        about |= {"now": time.time(), "today": datetime.now(self._zone).date()}
        return about | {"faults": _faults_of(report), "streams": streams}


def _faults_of(report: dict[str, Any]) -> list[str]:
    faults = [report["stuck"]] if report["stuck"] else []
    return faults + [f"{one['name']}: {one['fault']}" for one in report["outputs"] if one["fault"]]


def _status_of(error: PipelineError) -> int:
    statuses = {UnknownStreamError: 404, ConflictError: 412, InputError: 400}
    return next((status for kind, status in statuses.items() if isinstance(error, kind)), 500)
