"""The page in Chromium: the delay of live video, and the time in which a day's timeline opens.

python -m benchmarks.watching [--segments 100000] [--segment 10]

The delay runs from sending a frame to MediaMTX to the repaint that shows it, and is read from the
number that is burnt into it. For the timeline, one camera has that many segments, each with its
results beside it, and a store with 50,000 events and 1,000 alerts in the last day. Every hundredth
segment is followed by a gap.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from pipeline.core.events import stamped
from pipeline.outputs.paths import time_stamp
from pipeline.site.store.schema import open_to_write
from tests.helpers import numbered, toy_model
from tests.helpers.browser import chromium
from tests.helpers.servers import MediaMtx, eventually
from tests.helpers.watching import watching

_FRAMES, _EVENTS, _ALERTS, _DAY_S = 750, 50_000, 1000, 86400


def live_delay(folder: Path, model: Path, clip: Path) -> str:
    delays = []
    with (
        MediaMtx(folder) as server,
        chromium(folder) as page,
        numbered.publishing(clip, server.url("a")) as sent,
        watching(model=model, cameras={"a": server.url("a")}, serve=0) as run,
    ):
        run.more("a")
        page.visit(f"{run.video.stats()['serving']}#camera=a")
        numbered.watch(page)
        while len(delays) < _FRAMES:
            delays += [f["at"] - sent[f["number"]] for f in numbered.next_frames(page, 25)]
    median, p95, most = np.percentile(delays, [50, 95, 100])
    return f"median {median:.2f} s, p95 {p95:.2f} s, longest {most:.2f} s, in {len(delays)} frames"


def make_site(folder: Path, clip: Path, segments: int, length_s: float) -> None:
    (camera := folder / "recordings/a").mkdir(parents=True)
    sample, now = folder / "sample.mkv", time.time()
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", clip, "-t", "2", "-c", "copy", sample], check=True
    )
    content = sample.read_bytes()
    for number in range(segments):
        start = now - (number + 1) * length_s
        (path := camera / f"a-{time_stamp(start)}.mkv").write_bytes(content)
        path.with_suffix(".results.jsonl").touch()
        os.utime(path, (now, start + (length_s if number % 100 else 2)))
    with closing(open_to_write(str(folder / "site.db"))) as db, db:
        for kind, total in (("crossed", _EVENTS), ("alert", _ALERTS)):
            _add_events(db, kind, np.linspace(now - _DAY_S, now, total).tolist())


def _add_events(db: sqlite3.Connection, kind: str, moments: list[float]) -> None:
    event = {"type": kind, "stream": "a", "name": "door", "state": "started"}
    events = (stamped(event, datetime.fromtimestamp(moment, UTC)) for moment in moments)
    db.executemany(
        "INSERT INTO events (id, utc, stream, type, json) VALUES (?, ?, 'a', ?, ?)",
        ((own["id"], own["utc"], kind, json.dumps(own)) for own in events),
    )


def timeline_seconds(folder: Path, model: Path) -> str:
    """From the choice of a day to its drawing. The first time, nothing is cached in the run."""
    measure = """new Promise(resolve => {
      const {timeline} = largeView, start = performance.now();
      Object.assign(timeline, {stream: "a", marks: null}).zoom.value = 86400;
      timeline.showFrom(Infinity);
      const look = () => timeline.marks ? resolve(performance.now() - start) : setTimeout(look, 2);
      look();
    })"""
    kept = {"record": folder / "recordings", "store": folder / "site.db"}
    with watching(model=model, serve=0, **kept) as run, chromium(folder) as page:
        page.visit(f"{run.video.stats()['serving']}#camera=other&at={time.time()}")
        eventually(lambda: page.count(".track"))
        time.sleep(2)
        first, *later = (page.ask(measure) / 1000 for _ in range(6))
        spans = page.ask("largeView.timeline.marks.spans.length")
    return f"{first:.2f} s the first time, then {np.median(later):.2f} s, with {spans} spans"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--segments", type=int, default=100_000)
    parser.add_argument("--segment", type=float, default=10, help="their length in seconds")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = toy_model.save(toy_model.build(), folder / "toy.onnx")
        clip = numbered.write(folder / "a.mp4")
        print("Live delay:", live_delay(folder, model, clip), flush=True)
        make_site(folder, clip, given.segments, given.segment)
        print("A day's timeline:", timeline_seconds(folder, model))


if __name__ == "__main__":
    main()
