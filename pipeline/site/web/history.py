"""The routes that look back: events, counts, and the clips of alerts."""

import asyncio
import re
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, cast, get_args

import msgspec
from aiohttp import web

from pipeline.config.times import zone_of
from pipeline.core.events import Event
from pipeline.errors import InputError
from pipeline.outputs.csv import encode_table
from pipeline.site.store.reader import (
    COUNT_COLUMNS,
    Period,
    Place,
    Query,
    count_cells,
    period_of,
    query_of,
    reading,
)
from pipeline.site.web.recent import Recent
from pipeline.site.web.requests import whole_number

_MOST_EVENTS, _MOST_PERIODS = 200, 1500  # a day has up to 1,500 minutes
_READS_AT_ONCE = 2
_CLIP = re.compile(r"[\w-]+/[\w-]+\.(mp4|jpg)")
_PLACE = re.compile(r"([0-9T:.Z-]{24})_([0-9]{1,18})")


class Archive(NamedTuple):
    """Where a run keeps its past."""

    store: str | None
    record: str | None
    clips: str | None
    clip_after: float
    timezone: str | None


class History:
    """Each read of the store has a connection of its own, in a thread."""

    def __init__(self, archive: Archive, recent: Recent) -> None:
        self._archive, self._recent = archive, recent
        self._zone = zone_of(archive.timezone)
        self._reading = asyncio.Semaphore(_READS_AT_ONCE)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/history/events", self.events),
            web.get("/history/counts", self.counts),
            web.get("/history/streams", self.streams),
            web.get("/clips/{name:.+}", self.clip),
        ]

    async def events(self, request: web.Request) -> web.Response:
        size, before = whole_number(request, "limit", 50), request.query.get("before")
        if not 1 <= size <= _MOST_EVENTS:
            raise InputError(f"limit is from 1 to {_MOST_EVENTS}.")
        parts = _PLACE.fullmatch(before or "")
        if before and not parts:
            raise InputError("before takes the value of next in an earlier answer.")
        place, kind = (parts[1], int(parts[2])) if parts else None, request.query.get("type")
        async with self._reading:
            rows = await asyncio.to_thread(
                self._page, self._query(request), kind or None, place, size + 1
            )
        times = [datetime.fromisoformat(utc).astimezone(self._zone) for (utc, _), _ in rows[:size]]
        body = {
            "events": [event for _, event in rows[:size]],
            "local_times": [moment.isoformat(timespec="seconds") for moment in times],
            "next": "{}_{}".format(*rows[size - 1][0]) if len(rows) > size else None,
        }
        return web.Response(body=msgspec.json.encode(body), content_type="application/json")

    async def counts(self, request: web.Request) -> web.Response:
        query, by = self._query(request, since="today"), request.query.get("by", "hour")
        if not self._archive.store:
            raise web.HTTPNotFound(text="Counts are kept in a store. Start the run with --store.")
        if by not in get_args(Period) or request.query.get("format", "json") not in ("json", "csv"):
            raise InputError("by is minute, hour or day, and format is json or csv.")
        if not query.stream:
            raise InputError("Give a stream. The command 'pipeline counts' gives all at once.")
        async with self._reading:
            body = await asyncio.to_thread(self._counts, query, cast(Period, by))
        if request.query.get("format") != "csv":
            return web.Response(body=msgspec.json.encode(body), content_type="application/json")
        table = encode_table([COUNT_COLUMNS, *map(count_cells, body["counts"])])
        saved_as = {"Content-Disposition": 'attachment; filename="counts.csv"'}
        return web.Response(body=table, content_type="text/csv", charset="utf-8", headers=saved_as)

    async def streams(self, _: web.Request) -> web.Response:
        def read(path: str) -> list[str]:
            with reading(path) as store:
                return store.counted_streams()

        path = self._archive.store
        return web.json_response({"streams": await asyncio.to_thread(read, path) if path else []})

    async def clip(self, request: web.Request) -> web.FileResponse:
        name = request.match_info["name"]
        if self._archive.clips and _CLIP.fullmatch(name):
            path = Path(self._archive.clips).resolve() / name
            with suppress(OSError):  # such as a name that is too long
                if path.is_file() and path.resolve() == path:  # no links
                    return web.FileResponse(path)
        raise web.HTTPNotFound(text="There is no such clip. Retention may have deleted it.")

    def _query(self, request: web.Request, since: str | None = None) -> Query:
        asked = request.query
        stream = asked.get("stream") or None
        return query_of(asked.get("since") or since, asked.get("until"), stream, self._zone)

    def _page(
        self, query: Query, kind: str | None, place: Place | None, size: int
    ) -> list[tuple[Place, Event]]:
        if not self._archive.store:
            return self._recent.page(query, kind, place, size)
        with reading(self._archive.store) as store:
            return store.page(query, kind, place, size, newest_first=True)

    def _counts(self, query: Query, by: Period) -> dict[str, Any]:
        assert self._archive.store and query.since is not None
        periods, second = [], int(query.since // 60 * 60)
        end = time.time() if query.until is None else query.until
        while second < end:
            began, second = period_of(second, by, self._zone)
            periods.append(began)
            if len(periods) > _MOST_PERIODS:
                raise InputError(
                    f"That is over {_MOST_PERIODS:,} {by}s. Choose a shorter time or longer steps."
                )
        with reading(self._archive.store) as store:
            counts = list(store.counts(query._replace(until=query.until or second), by, self._zone))
            is_coarse = by == "minute" and query.since < store.folded_before()
        return {"periods": periods, "counts": counts, "by_quarter_hour": is_coarse}
