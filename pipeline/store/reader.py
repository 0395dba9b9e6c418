"""Answers from a store, also while a run writes to it."""

import json
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, time, timedelta, timezone
from typing import Any, Literal, NamedTuple

from pipeline.config.times import Zone, moment_of
from pipeline.core.events import Event, utc_text
from pipeline.errors import InputError, reason
from pipeline.store import schema
from pipeline.store.schema import SUMS

log = logging.getLogger(__name__)

Period = Literal["minute", "hour", "day"]
Row = dict[str, Any]
Place = tuple[str, int]  # of an event, in the order of time

COUNT_COLUMNS = ("start", "stream", "name", "label", "in", "out", "entered", "left")
_FREQUENT = ("crossed", "entered", "left", "ended")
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

    @property
    def utc_span(self) -> tuple[str, str]:
        since, until = (utc_text(datetime.fromtimestamp(second, UTC)) for second in self.span)
        return since, until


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
        place = None
        while rows := self.page(query, kind, place, _PAGE, newest_first=newest_first):
            yield from (event for _, event in rows)
            place = rows[-1][0]

    def page(
        self, query: Query, kind: str | None, after: Place | None, size: int, *, newest_first: bool
    ) -> list[tuple[Place, Event]]:
        since, until = query.utc_span
        order, beyond = ("DESC", "<") if newest_first else ("ASC", ">")
        bounds = "utc >= :since AND utc <= :utc" if newest_first else "utc >= :utc AND utc < :until"
        # SQLite cannot know which of the two leaves fewer rows to look through.
        is_rare = kind and not (query.stream and kind in _FREQUENT)
        index = "type" if is_rare else "stream" if query.stream else "time"
        sql = f"""SELECT utc, number, json FROM events INDEXED BY events_by_{index}
            WHERE {bounds} AND (utc, number) {beyond} (:utc, :number)
            {"AND type = :kind" * bool(kind)} {"AND stream = :stream" * bool(query.stream)}
            ORDER BY utc {order}, number {order} LIMIT {size}"""
        utc, number = after or (until if newest_first else since, 0)
        values = {"since": since, "until": until, "kind": kind, "stream": query.stream}
        rows = self._db.execute(sql, values | {"utc": utc, "number": number}).fetchall()
        return [((utc, number), json.loads(text)) for utc, number, text in rows]

    def counts(self, query: Query, by: Period, zone: Zone) -> Iterator[Row]:
        """A row for each period, stream, line or zone, and class of which some were counted."""
        since, until = (int(second // 60 * 60) for second in query.span)
        folded = self.folded_before()
        cuts = any(second < folded and second % schema.FOLDED_S for second in (since, until))
        if cuts or (by == "minute" and since < folded):
            moment = datetime.fromtimestamp(folded, UTC).astimezone(zone)
            log.warning("Before %s, counts are kept by the quarter hour.", f"{moment:%F %R}")
        first = "SELECT min(minute) FROM counts WHERE minute >= ?"
        sql = f"""SELECT stream, name, label, kind, {SUMS} FROM counts
            WHERE minute >= ? AND minute < ? {"AND stream = ?" * bool(query.stream)}
            GROUP BY 1, 2, 3, 4"""
        while (
            start := self._db.execute(first, [since]).fetchone()[0]
        ) is not None and start < until:
            began, since = period_of(start, by, zone)
            values = (start, min(since, until), *filter(None, [query.stream]))
            for stream, name, label, kind, *sums in self._db.execute(sql, values).fetchall():
                place = {"start": began, "stream": stream, "name": name, "label": label}
                yield place | schema.named_totals(kind, sums)

    def folded_before(self) -> int:
        return int(self._db.execute("SELECT folded_before FROM retention").fetchone()[0])

    def edits(self) -> dict[str, Any]:
        rows = self._db.execute("SELECT stream, json FROM edits ORDER BY rowid")
        return {stream: json.loads(text) for stream, text in rows}

    def counted_streams(self) -> list[str]:
        return [name for (name,) in self._db.execute("SELECT DISTINCT stream FROM totals")]


def query_of(
    since: str | None, until: str | None, stream: str | None, zone: Zone, prefix: str = ""
) -> Query:
    """From times as people type them. `prefix` goes before their names in a message."""
    start = moment_of(since, zone, f"{prefix}since") if since else None
    end = moment_of(until, zone, f"{prefix}until") if until else None
    if start is not None and end is not None and end <= start:
        raise InputError(
            f"{prefix}until is not after {prefix}since. For one day, give the next as "
            f"{prefix}until."
        )
    return Query(start, end, stream)


def count_cells(row: Row) -> list[Any]:
    return [row.get(name, 0) for name in COUNT_COLUMNS]


def period_of(second: int, by: Period, zone: Zone) -> tuple[str, int]:
    """Its start in ISO 8601, and when the next begins. An hour that is shown twice is two."""
    local = datetime.fromtimestamp(second, UTC).astimezone(zone)
    if by == "day":
        start, end = (
            datetime.combine(local.date() + timedelta(days), time(), zone).timestamp()
            for days in (0, 1)
        )
        began = datetime.fromtimestamp(start, UTC).astimezone(zone)
        return began.isoformat(), max(int(end), second + 60)
    if by == "hour":
        began = local.replace(minute=0, tzinfo=timezone(local.utcoffset() or timedelta()))
        return began.isoformat(), second + 60 * (60 - local.minute)
    return local.isoformat(), second + 60
