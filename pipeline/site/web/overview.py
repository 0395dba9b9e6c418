"""The route by which the page follows the run."""

import time
from datetime import datetime
from typing import Any

import msgspec
from aiohttp import web

from pipeline.config.times import zone_of
from pipeline.site.web.control import Control
from pipeline.site.web.history import Archive
from pipeline.site.web.recent import Recent
from pipeline.site.web.timezone import describe_zone

_LASTS_S = 0.25  # so that many pages cost no more than a few
_OF_THE_RUN = ("model", "device", "precision", "seconds", "stuck", "overloaded")
_OF_A_STREAM = (
    *("name", "state", "fault", "live", "delivered", "dropped", "reconnects"),
    *("recent_latency_ms", "counts"),
)


class Overview:
    """The state of the run and of each stream, and what this run can do."""

    def __init__(
        self, control: Control, recent: Recent, archive: Archive, *, allows_changes: bool
    ) -> None:
        self._control, self._recent = control, recent
        self._zone = zone_of(archive.timezone)
        self._features = {
            "allows_changes": allows_changes,
            "has_store": bool(archive.store),
            "has_recordings": bool(archive.record),
            "has_snapshots": bool(archive.snapshots),
            "clip_after": archive.clip_after if archive.clips else None,
            **describe_zone(self._zone),
        }
        self._last = 0.0, b""

    def expire(self) -> None:
        self._last = 0.0, b""

    async def serve(self, _: web.Request) -> web.Response:
        if time.monotonic() > self._last[0]:
            self._last = time.monotonic() + _LASTS_S, msgspec.json.encode(self._read())
        return web.Response(body=self._last[1], content_type="application/json")

    def _read(self) -> dict[str, Any]:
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
        about["is_tracking"] = any("tracks" in stream for stream in report["streams"])
        return about | {"faults": faults_of(report), "streams": streams}


def faults_of(report: dict[str, Any]) -> list[str]:
    faults = [report["stuck"]] if report["stuck"] else []
    return faults + [f"{one['name']}: {one['fault']}" for one in report["outputs"] if one["fault"]]
