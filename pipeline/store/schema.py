"""The store's tables, and how a file is known for a store. docs/store.md describes them."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from pipeline.errors import InputError, reason

VERSION = 1
TOTALS = "crossed_in, crossed_out, entered, exited, dwell"
SUMS = ", ".join(f"sum({name})" for name in TOTALS.split(", "))
FOLDED_S = 900  # every time zone is a whole number of these from UTC

_APPLICATION_ID = int.from_bytes(b"TRTV")
_COLUMNS = """stream TEXT NOT NULL, name TEXT NOT NULL, kind TEXT NOT NULL,
    crossed_in INTEGER NOT NULL, crossed_out INTEGER NOT NULL,
    entered INTEGER NOT NULL, exited INTEGER NOT NULL, dwell REAL NOT NULL"""
_CREATE = f"""
BEGIN;
CREATE TABLE events (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, utc TEXT NOT NULL,
    stream TEXT NOT NULL, type TEXT NOT NULL, name TEXT, json TEXT NOT NULL);
CREATE INDEX events_by_time ON events (utc);
CREATE INDEX events_by_type ON events (type, utc);
CREATE INDEX events_by_stream ON events (stream, utc);
CREATE TABLE counts (minute INTEGER NOT NULL, label TEXT NOT NULL, {_COLUMNS},
    PRIMARY KEY (minute, stream, name, kind, label)) WITHOUT ROWID;
CREATE TABLE totals ({_COLUMNS}, PRIMARY KEY (stream, name, kind)) WITHOUT ROWID;
CREATE TABLE open_alerts (stream TEXT NOT NULL, name TEXT NOT NULL,
    PRIMARY KEY (stream, name)) WITHOUT ROWID;
CREATE TABLE outbox (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, json TEXT NOT NULL);
CREATE TABLE edits (stream TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE retention (folded_before INTEGER NOT NULL);
INSERT INTO retention VALUES (0);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""


def named_totals(kind: str, sums: Sequence[float]) -> dict[str, float]:
    """As results call them. `in` and `left` are words of SQL, so the columns have other names."""
    if kind == "line":
        return {"in": sums[0], "out": sums[1]}
    return {"entered": sums[2], "left": sums[3], "dwell": round(sums[4], 3)}


def check_file(path: str) -> None:
    """By its header, as even a reader makes files beside a database. An empty file is new."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise InputError(f"The store {path} is not a plain file. Give one like site.db.")
        with Path(path).open("rb") as file:
            header = file.read(100)
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"Cannot read the store {path}: {reason(error)}.") from None
    is_ours = header.startswith(b"SQLite format 3\0") and header[68:72] == b"TRTV"
    if header and not is_ours:
        raise InputError(f"{path} is not a store of this program. Give another file.")
    _check_version(path, int.from_bytes(header[60:64]))


def open_to_read(path: str) -> sqlite3.Connection:
    check_file(path)
    if not (Path(path).exists() and Path(path).stat().st_size):
        raise InputError(f"There is no store at {path}. A run with --store makes one.")
    uri = Path(path).absolute().as_uri()
    try:
        return _checked(path, sqlite3.connect(f"{uri}?mode=ro", uri=True))
    except sqlite3.OperationalError:
        if Path(f"{path}-wal").exists():
            raise
        # In a read-only folder SQLite cannot make its side files. Without them, no run is writing.
        return _checked(path, sqlite3.connect(f"{uri}?immutable=1", uri=True))


def open_to_write(path: str) -> sqlite3.Connection:
    check_file(path)
    if Path(f"{path}-wal").exists() and Path(path).exists() and Path(path).stat().st_size:
        open_to_read(path).close()  # a newer version may so far stand only in the log
    uri = Path(path).absolute().as_uri()
    db = sqlite3.connect(uri, timeout=1, check_same_thread=False, uri=True)
    try:
        if not db.execute("PRAGMA user_version").fetchone()[0]:
            db.executescript(_CREATE)
        # With a write-ahead log, readers and the writer never wait for each other.
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 16000000;")
    except BaseException:
        db.close()
        raise
    return db


def _checked(path: str, db: sqlite3.Connection) -> sqlite3.Connection:
    try:
        _check_version(path, db.execute("PRAGMA user_version").fetchone()[0])
    except BaseException:
        db.close()
        raise
    return db


def _check_version(path: str, version: int) -> None:
    if version > VERSION:
        raise InputError(
            f"The store {path} is of version {version}, and this program knows {VERSION}. "
            "Update the program."
        )
