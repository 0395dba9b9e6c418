"""The table with a row for each object. It follows from the `ended` events."""

import json
import sqlite3
from collections.abc import Iterator

from pipeline.core.events import Event
from pipeline.core.rows import COLUMNS, Row, row_of

_NAMES = ", ".join(f'"{name}"' for name in COLUMNS)
_PAGE = 5000


def add_object(db: sqlite3.Connection, event: Event, number: int, file: int | None) -> None:
    """`number` is the event's. An object that has outlasted a restart replaces its earlier row."""
    if row := row_of(event):
        more = {name: value for name, value in row.items() if name not in COLUMNS}
        values = [number, file or 0, *(_valid(row[name]) for name in COLUMNS), json.dumps(more)]
        marks = ", ".join("?" * len(values))
        db.execute(
            f"INSERT OR REPLACE INTO objects (event, file, {_NAMES}, more) VALUES ({marks})", values
        )


def objects_between(
    db: sqlite3.Connection, since: str, until: str, stream: str | None
) -> Iterator[Row]:
    """By their starts. Each read is short, so that a writer can empty its log."""
    sql = f"""SELECT start_utc, event, more, {_NAMES} FROM objects
        WHERE (start_utc, event) > (:utc, :event) AND start_utc < :until
        {"AND stream = :stream" * bool(stream)} ORDER BY start_utc, event LIMIT {_PAGE}"""
    values = {"utc": since, "event": 0, "until": until, "stream": stream}
    while rows := db.execute(sql, values).fetchall():
        for _, _, more, *cells in rows:
            row = dict(zip(COLUMNS, cells, strict=True))
            yield row | {"moved": bool(row["moved"])} | json.loads(more)
        values |= {"utc": rows[-1][0], "event": rows[-1][1]}


def _valid(value: object) -> object:
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
