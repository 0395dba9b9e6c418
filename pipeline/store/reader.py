"""Answers from a store, also while a run writes to it."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, time, timedelta, timezone
from typing import Any, Literal, NamedTuple

import msgspec

from pipeline.config.times import Zone
from pipeline.core.events import Event, utc_text
from pipeline.errors import InputError, nearest, reason
from pipeline.store import schema
from pipeline.store.schema import SUMS

log = logging.getLogger(__name__)

Period = Literal["minute", "hour", "day"]

_PAGE = 5000
_END_OF_TIME = 2e11


class Query(NamedTuple):
    """From `since` up to, but not including, `until`, in seconds since 1970."""

    since: float | None = None
    until: float | None = None
    stream: str | None = None

    @property
    def span(self) -> tuple[float, float]:
        return self.since or 0, _END_OF_TIME if self.until is None else self.until


@contextmanager
def reading(path: str) -> Iterator["StoreReader"]:
    try:
        with closing(schema.open_to_read(path)) as db:
            yield StoreReader(db)
    except sqlite3.Error as error:
        raise InputError(f"Cannot read the store {path}: {reason(error)}.") from None


class StoreReader:
    """Each read is short. A long one would keep the writer from emptying its log."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def events(self, query: Query, kind: str | None, *, newest_first: bool) -> Iterator[Event]:
        since, until = (utc_text(datetime.fromtimestamp(second, UTC)) for second in query.span)
        order, beyond = ("DESC", "<") if newest_first else ("ASC", ">")
        bounds = "utc >= :since AND utc <= :utc" if newest_first else "utc >= :utc AND utc < :until"
        sql = f"""SELECT utc, number, json FROM events
            WHERE {bounds} AND (utc, number) {beyond} (:utc, :number)
            {"AND type = :kind" * bool(kind)} {"AND stream = :stream" * bool(query.stream)}
            ORDER BY utc {order}, number {order} LIMIT {_PAGE}"""
        values = {"since": since, "until": until, "kind": kind, "stream": query.stream}
        place = {"utc": until if newest_first else since, "number": 0}
        while rows := self._db.execute(sql, values | place).fetchall():
            yield from (msgspec.json.decode(text) for *_, text in rows)
            place = {"utc": rows[-1][0], "number": rows[-1][1]}

    def counts(self, query: Query, by: Period, zone: Zone) -> Iterator[dict[str, Any]]:
        """A row for each period, stream and line or zone in which something was counted."""
        self._check_stream(query.stream)
        since, until = (int(second // 60 * 60) for second in query.span)
        [folded] = self._db.execute("SELECT folded_before FROM retention").fetchone()
        cuts = any(second < folded and second % schema.FOLDED_S for second in (since, until))
        if cuts or (by == "minute" and since < folded):
            moment = datetime.fromtimestamp(folded, UTC).astimezone(zone)
            log.warning("Before %s, counts are kept by the quarter hour.", f"{moment:%F %R}")
        first = "SELECT min(minute) FROM counts WHERE minute >= ?"
        sql = f"""SELECT stream, name, kind, {SUMS} FROM counts
            WHERE minute >= ? AND minute < ? AND stream = coalesce(?, stream) GROUP BY 1, 2, 3"""
        while (
            start := self._db.execute(first, [since]).fetchone()[0]
        ) is not None and start < until:
            label, since = _period_of(start, by, zone)
            rows = self._db.execute(sql, (start, min(since, until), query.stream)).fetchall()
            for stream, name, kind, *sums in rows:
                yield {by: label, "stream": stream, "name": name} | schema.named_totals(kind, sums)

    def _check_stream(self, stream: str | None) -> None:
        known = [name for (name,) in self._db.execute("SELECT DISTINCT stream FROM totals")]
        if stream and known and stream not in known:
            raise InputError(
                f"Nothing was counted in a stream of that name. {nearest(stream, known)}"
            )


def _period_of(second: int, by: Period, zone: Zone) -> tuple[str, int]:
    """Its name, and when the next begins. An hour that the clocks show twice is two periods."""
    local = datetime.fromtimestamp(second, UTC).astimezone(zone)
    if by == "day":
        midnight = datetime.combine(local.date() + timedelta(1), time(), zone)
        return local.date().isoformat(), max(int(midnight.timestamp()), second + 60)
    if by == "hour":
        start = local.replace(minute=0, tzinfo=timezone(local.utcoffset() or timedelta()))
        return start.isoformat(" ", "minutes"), second + 60 * (60 - local.minute)
    return local.isoformat(" ", "minutes"), second + 60
