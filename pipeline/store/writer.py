"""Writes a run's events to the store, in a thread of its own."""

import json
import logging
import math
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from pipeline.core.events import Event, utc_text
from pipeline.core.results import Counts
from pipeline.errors import InputError, RunError, reason
from pipeline.runtime.health import OutputHealth
from pipeline.store import schema
from pipeline.store.schema import FOLDED_S, SUMS, TOTALS

log = logging.getLogger(__name__)

_TICK_S = 0.25
_MOST_WAITING, _AT_ONCE = 200_000, 5000
_FOLDED_AT_ONCE_S = 4 * FOLDED_S
_ADDING = "DO UPDATE SET " + ", ".join(
    f"{name} = {name} + excluded.{name}" for name in TOTALS.split(", ")
)
_COUNT = f"""INSERT INTO counts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (minute, stream, name, kind, label) {_ADDING}"""
_TOTAL = f"""INSERT INTO totals VALUES (?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (stream, name, kind) {_ADDING}"""


class StoreWriter:
    """An event, its counts and its place in the outbox are one transaction, so they agree."""

    def __init__(
        self,
        path: str,
        retention_s: float | None,
        posted: Collection[str] = (),
        post: Callable[[Event], None] = lambda _: None,
    ) -> None:
        """Events of the `posted` types stay in the outbox until they are `settled`.

        `post` gets each once it is saved, so that an alert that was posted also ends after a kill.
        While saving fails, it gets them anyway.
        """
        self._post = post
        self._unposted: deque[Event] = deque()
        self.health = OutputHealth("store")
        self.saved = self.lost = 0
        self._path, self._retention_s, self._posted = path, retention_s, posted
        self._waiting: deque[Event | str] = deque()  # an id stands for its leaving the outbox
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="pipeline-store", daemon=True)
        with ExitStack() as cleanup:
            try:
                cleanup.enter_context(
                    FileLock(f"{Path(path).resolve()}-lock", 0, thread_local=False)
                )
                self._db = schema.open_to_write(path)
                cleanup.callback(self._db.close)
                self._read_state()
            except Timeout:
                raise InputError(f"Another run is writing to {path}. Give each its own.") from None
            except (sqlite3.Error, OSError) as error:
                raise InputError(f"Cannot use the store {path}: {reason(error)}.") from None
            self._cleanup = cleanup.pop_all()
        self._thread.start()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def add(self, event: Event) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(event)
        else:
            self.lost += 1
            self.health.fail(self.health.fault or "it cannot keep up, and events are lost")
        if event["type"] in self._posted:
            self._unposted.append(event)

    def settled(self, event_id: str) -> None:
        if len(self._waiting) < _MOST_WAITING:  # or it is only posted again by the next run
            self._waiting.append(event_id)

    def wait_for_room(self) -> None:
        """For files, which can wait."""
        while len(self._waiting) > _MOST_WAITING // 2:
            if self.health.fault:
                raise RunError(f"cannot write {self._path}: {self.health.fault}.")
            time.sleep(_TICK_S)

    def wait_until_posted(self) -> None:
        while self._unposted and self._thread.is_alive():
            time.sleep(_TICK_S / 10)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._cleanup.close()
        self.lost += sum(not isinstance(item, str) for item in self._waiting)
        self._waiting.clear()
        if self.lost:
            cause = self.health.fault or "it was full or too slow for a time"
            raise RunError(f"cannot write {self._path}: {cause}. {self.lost:,} events are lost.")

    def _read_state(self) -> None:
        db = self._db
        self.totals: dict[str, Counts] = {}  # by stream, and then as in "line door"
        for stream, name, kind, *sums in db.execute(
            f"SELECT stream, name, kind, {TOTALS} FROM totals"
        ):
            inside = {"inside": 0} if kind == "zone" else {}
            own = self.totals.setdefault(stream, {})
            own[f"{kind} {name}"] = inside | schema.named_totals(kind, sums)
        self.open_alerts = db.execute("SELECT stream, name FROM open_alerts").fetchall()
        self.outbox = db.execute("SELECT id, json FROM outbox ORDER BY number").fetchall()
        [self._folded_before] = db.execute("SELECT folded_before FROM retention").fetchone()

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(_TICK_S)
            due = len(self._unposted)
            try:
                for _ in range(math.ceil(len(self._waiting) / _AT_ONCE)):
                    self._save_some()
                    self.health.recover()
                    self._expire_some()
                self._expire_some()
            except sqlite3.Error as error:
                if self.health.fail(reason(error)):
                    log.warning("Cannot write %s: %s. Retrying.", self._path, reason(error))
            for _ in range(due):
                self._post(self._unposted[0])
                self._unposted.popleft()

    def _save_some(self) -> None:
        items = [self._waiting.popleft() for _ in range(min(len(self._waiting), _AT_ONCE))]
        try:
            with self._db:
                saved = sum(map(self._save, items))
        except sqlite3.Error:
            self._waiting.extendleft(reversed(items))
            raise
        self.saved += saved

    def _save(self, event: Event | str) -> bool:
        run = self._db.execute
        if isinstance(event, str):
            run("DELETE FROM outbox WHERE id = ?", [event])
            return False
        stream, kind, text = event["stream"], event["type"], as_text(event)
        names = (event.get(key) for key in ("name", "line", "zone"))
        name = next((name for name in names if isinstance(name, str)), None)
        kind, name = (own and own.encode(errors="replace").decode() for own in (kind, name))
        row = event["id"], event["utc"], stream, kind, name, text
        if not run("INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).rowcount:
            return False
        if kind in self._posted:
            run("INSERT OR IGNORE INTO outbox VALUES (NULL, ?, ?)", (event["id"], text))
        if kind == "alert" and name and event.get("state") == "started":
            run("INSERT OR IGNORE INTO open_alerts VALUES (?, ?)", (stream, name))
        elif kind == "alert":
            run("DELETE FROM open_alerts WHERE stream = ? AND name = ?", (stream, name))
        elif name and (added := _added_by(event)):
            second = int(datetime.fromisoformat(event["utc"]).timestamp())
            minute = second - second % (FOLDED_S if second < self._folded_before else 60)
            own = (stream, name, *added)
            run(
                _COUNT,
                (minute, str(event.get("label", "")).encode(errors="replace").decode(), *own),
            )
            run(_TOTAL, own)
        return True

    def _expire_some(self) -> None:
        """A little at a time, so that new events do not wait. SQLite reuses the room."""
        if not self._retention_s:
            return
        cutoff, run = max(0, int(time.time() - self._retention_s)), self._db.execute
        with self._db:
            old = "SELECT number FROM events WHERE utc < ? ORDER BY utc LIMIT ?"
            moment = utc_text(datetime.fromtimestamp(cutoff, UTC))
            run(f"DELETE FROM events WHERE number IN ({old})", (moment, 2 * _AT_ONCE))
            first = "SELECT min(minute) FROM counts WHERE minute >= ?"
            [start] = run(first, [self._folded_before]).fetchone()
            start = cutoff if start is None else start - start % FOLDED_S
            end = min(start + _FOLDED_AT_ONCE_S, cutoff - cutoff % FOLDED_S)
            if start >= end:
                return
            within = f"FROM counts WHERE minute >= {start} AND minute < {end}"
            quarter = f"minute - minute % {FOLDED_S}, label, stream, name, kind"
            rows = run(f"SELECT {quarter}, {SUMS} {within} GROUP BY 1, 2, 3, 4, 5").fetchall()
            run(f"DELETE {within}")
            self._db.executemany(_COUNT, rows)
            run("UPDATE retention SET folded_before = ?", [end])
        self._folded_before = end


def as_text(event: Event) -> str:
    """In JSON. The user's own events may hold text that is not valid Unicode."""
    try:
        return msgspec.json.encode(event).decode()
    except UnicodeError:
        return json.dumps(event)


def _added_by(event: Event) -> tuple[str, int, int, int, int, float] | None:
    """A kind, and what it adds to each total. The user's own events may have any fields."""
    match event:
        case {"type": "crossed", "direction": "in" | "out" as direction}:
            return "line", direction == "in", direction == "out", 0, 0, 0.0
        case {"type": "entered"}:
            return "zone", 0, 0, 1, 0, 0.0
        case {"type": "left", "dwell": float(dwell)} if 0 <= dwell < 1e12:
            return "zone", 0, 0, 0, 1, dwell
    return None
