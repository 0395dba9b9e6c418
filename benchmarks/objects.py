"""A store of a million objects: the page's requests for them, with common and rare filters.

python -m benchmarks.objects MODEL [--objects 1000000]
"""

import argparse
import json
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path
from urllib.request import urlopen

from pipeline import Pipeline
from pipeline.site.store import schema

_START = 1_767_225_600  # 2026-01-01
# Ten cameras, with an object every other second. Only the very first is rare, and all are in zones.
_OBJECTS = f"""
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :count)
INSERT INTO objects (event, file, track_id, stream, label, zones, start_utc)
SELECT i, 0, i, iif(i = 1, 'rare', 'camera' || (i % 10)),
    iif(i = 1, 'bear', iif(i % 7, 'person', 'car')), iif(i = 1, 'vault', 'north > middle > east'),
    strftime('%Y-%m-%dT%H:%M:%fZ', {_START} + 2 * i, 'unixepoch') FROM n"""
_EVENTS = """
INSERT INTO events SELECT event, printf('%028x', event), start_utc, stream, 'ended', NULL,
    json_object('type', 'ended', 'stream', stream, 'track_id', track_id, 'label', label,
        'zones', zones, 'start_utc', start_utc, 'dwell', json_object('north', 1.5),
        'in', json_object(), 'out', json_object(), 'data', json_object()), NULL FROM objects"""
_FILTERS = (
    *("", "stream=camera7", "label=car", "zone=east", "since=2026-01-02&until=2026-01-03"),
    *("stream=rare", "label=bear", "stream=camera7&label=bear", "zone=vault"),
    "label=person&zone=vault",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--objects", type=int, default=1_000_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "site.db")
        with closing(schema.open_to_write(str(store))) as db:
            db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            for name in ("by_stream", "by_label", "in_zones"):
                db.execute(f"DROP INDEX objects_{name}")
            with db:
                db.execute(_OBJECTS, {"count": given.objects})
                db.execute(_EVENTS)
        size, began = store.stat().st_size, time.monotonic()
        schema.open_to_write(str(store)).close()
        grown = (store.stat().st_size - size) / 1e6
        print(f"Indexing, once: {time.monotonic() - began:.1f} s and {grown:.0f} MB")
        with Pipeline(model=given.model, store=store, serve=0, timezone="UTC") as video:
            for path in ("streams", *(f"objects?limit=60&{own}" for own in _FILTERS)):
                taken = []
                for _ in range(5):
                    began = time.monotonic()
                    with urlopen(f"{video.stats()['serving']}history/{path}") as answer:
                        count = len(json.load(answer).get("objects", ()))
                    taken.append(time.monotonic() - began)
                print(f"{path}: {count} objects in {statistics.median(taken):.3f} s")


if __name__ == "__main__":
    main()
