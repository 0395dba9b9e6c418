"""The table with a row for each object. It follows from the `ended` events."""

import json
import sqlite3
from collections.abc import Iterator

from pipeline.core.events import Event
from pipeline.core.rows import Row, row_of

_PAGE = 5000


def add_object(db: sqlite3.Connection, event: Event, number: int, file: int | None) -> None:
    """`number` is the event's. An object that has outlasted a restart replaces its earlier row."""
    if not (row := row_of(event)):
        return
    cells = {
        name: valid_text(cell) if isinstance(cell, str) else cell for name, cell in row.items()
    }
    cells |= {"event": number, "file": file or 0}
    try:
        _insert(db, cells)
    except sqlite3.OperationalError:
        _insert(db, _with_columns(db, cells))


def objects_between(
    db: sqlite3.Connection, since: str, until: str, stream: str | None
) -> Iterator[Row]:
    """By their starts. Each read is short, so that a writer can empty its log."""
    sql = f"""SELECT start_utc, event, json FROM objects JOIN events ON number = event
        WHERE (start_utc, event) > (:utc, :event) AND start_utc < :until
        {"AND objects.stream = :stream" * bool(stream)} ORDER BY start_utc, event LIMIT {_PAGE}"""
    values = {"utc": since, "event": 0, "until": until, "stream": stream}
    while rows := db.execute(sql, values).fetchall():
        yield from filter(None, (row_of(json.loads(text)) for _, _, text in rows))
        values |= {"utc": rows[-1][0], "event": rows[-1][1]}


def _insert(db: sqlite3.Connection, cells: Row) -> None:
    names, marks = ", ".join(map(_quoted, cells)), ", ".join("?" * len(cells))
    db.execute(f"INSERT OR REPLACE INTO objects ({names}) VALUES ({marks})", list(cells.values()))


def _with_columns(db: sqlite3.Connection, cells: Row) -> Row:
    """Adds the columns of new zones, lines and models. Returns the cells that have found room."""
    # SQLite's names ignore the case of ASCII letters, as `bytes.lower` does.
    known = {name.encode().lower() for _, name, *_ in db.execute("PRAGMA table_info(objects)")}
    for name in cells:
        if name.encode().lower() not in known and len(known) < db.getlimit(
            sqlite3.SQLITE_LIMIT_COLUMN
        ):
            db.execute(f"ALTER TABLE objects ADD COLUMN {_quoted(name)}")
            known.add(name.encode().lower())
    return {name: own for name, own in cells.items() if name.encode().lower() in known}


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def valid_text(text: str) -> str:
    """Replaces lone surrogates, which SQLite refuses."""
    return text.encode(errors="replace").decode()
