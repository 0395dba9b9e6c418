"""A store of ten million events: a day's counts, a start, and the rate of writing.

python -m benchmarks.store CLIP MODEL [--events 10000000]

A hundred cameras with two lines each count in every minute, so a day has its most rows.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from urllib.request import urlopen

from pipeline import Pipeline
from pipeline.core import events
from pipeline.site.store import schema
from pipeline.site.store.writer import StoreWriter

_START, _COUNTERS = 1_767_225_600, 200  # 2026-01-01
_FILL = f"""
WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < :count),
e AS (SELECT printf('%028x', i) id, 'camera' || (i % {_COUNTERS} / 2) stream,
    'line' || (i % 2) line,
    strftime('%Y-%m-%dT%H:%M:%fZ', {_START} + i * 60.0 / {_COUNTERS}, 'unixepoch') utc FROM n)
INSERT INTO events SELECT NULL, id, utc, stream, 'crossed', line, printf(
    '{{"stream":"%s","type":"crossed","line":"%s","direction":"in","id":"%s","utc":"%s"}}',
    stream, line, id, utc), NULL FROM e"""
_WATCH = """INSERT INTO watched SELECT DISTINCT minute - minute % 1800, stream, 0,
    minute - minute % 1800 + 1800, '[["line0", "line", "person"], ["line1", "line", "person"]]'
    FROM counts"""


def fill(path: Path, count: int) -> None:
    with closing(schema.open_to_write(str(path))) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        with db:
            db.execute(_FILL, {"count": count})
            one, sums = "stream, name, 'line', 1, 0, 0, 0, 0", f"stream, name, kind, {schema.SUMS}"
            minute = f"{_START} + (number - 1) / {_COUNTERS} * 60"
            db.execute(f"INSERT INTO counts SELECT {minute}, 'person', {one} FROM events")
            db.execute(f"INSERT INTO totals SELECT {sums} FROM counts GROUP BY 1, 2, 3")
            db.execute(_WATCH)


def seconds(*arguments: object) -> float:
    began = time.monotonic()
    command = [sys.executable, "-m", "pipeline", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip")
    parser.add_argument("model")
    parser.add_argument("--events", type=int, default=10_000_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        full, empty = Path(folder, "full.db"), Path(folder, "empty.db")
        fill(full, given.events)
        print(f"{given.events:,} events take {full.stat().st_size / 1e9:.1f} GB")
        day = ("--since", "2026-01-02", "--until", "2026-01-03")
        for command in (
            ("counts", full, *day),
            ("counts", full, *day, "--by", "day"),
            ("events", full),
        ):
            taken = statistics.median(seconds(*command) for _ in range(3))
            print(f"{command[0]} {' '.join(command[2:])}: {taken:.2f} s")
        run = ("run", given.clip, "-m", given.model, "--max-frames", 1, "--recorded-at", "today")
        rounds = [[seconds(*run, "--store", db) for db in (empty, full)] for _ in range(5)]
        none, many = map(statistics.median, zip(*rounds, strict=True))
        print(f"A run of one frame: {none:.2f} s with an empty store, {many:.2f} s with this one")
        with Pipeline(model=given.model, store=full, serve=0, timezone="UTC") as video:
            url, asked = video.stats()["serving"], "since=2026-01-02&until=2026-01-03"
            for path in (
                *(f"counts?stream=camera7&{asked}&by={by}" for by in ("hour", "minute")),
                "events?stream=camera7",
                "events?type=alert",
            ):
                began = time.monotonic()
                with urlopen(f"{url}history/{path}") as answer:
                    answer.read()
                print(f"{path}: {time.monotonic() - began:.3f} s")
        writer, began = StoreWriter(str(full), None, ()), time.monotonic()
        crossing = events.crossed("line0", "in", events.Track(1, 0, "person")) | {
            "stream": "camera0"
        }
        for _ in range(50_000):
            writer.add(events.stamped(crossing))
        writer.close()
        print(f"Writing: {writer.saved / (time.monotonic() - began):,.0f} events/s")


if __name__ == "__main__":
    main()
