"""`--find` on every frame, and `search` through an hour, as whole commands.

python -m benchmarks.find CLIP [--minutes 60]
"""

import argparse
import json
import tempfile
from pathlib import Path

import av

from benchmarks.clips import as_h264, looped
from benchmarks.store import seconds

_PHRASES = "person,shopping basket"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--frames", type=int, default=18_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        once, report = as_h264(given.clip, Path(name, "once.mp4")), Path(name, "report.json")
        with av.open(once) as container:
            loops = max(1, round(60 * given.minutes * av.time_base / container.duration))
        video = looped(once, loops, Path(name, "long.mp4"))
        seconds("run", video, "--find", _PHRASES, "--max-frames", 2)  # builds the engine
        taken = seconds(
            "run", video, "--find", _PHRASES, "--max-frames", given.frames, "--report", report
        )
        rate = json.loads(report.read_text())["fps"]
        print(f"--find: {given.frames / taken:,.1f} frames/s, and {rate:,.1f} once started")
        print(f"search of {loops} times the clip: {seconds('search', _PHRASES, video):.1f} s")


if __name__ == "__main__":
    main()
