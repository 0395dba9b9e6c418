"""Many files through the whole command, beside an earlier release, and with a function in it.

python -m benchmarks.release CLIP MODEL CHECKOUT_OF_THE_RELEASE
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.clips import as_h264, looped

_HERE = Path(__file__).parents[1]
_FUNCTIONS = """
def nothing(frame):
    pass

def add_height(frame):
    boxes = frame.detections
    boxes.data["height"] = boxes.xyxy[:, 3] - boxes.xyxy[:, 1]
"""
_WAYS = {
    "now": [],
    "idle-on_frame": ["--on-frame", "functions:nothing"],
    "column-on_frame": ["--on-frame", "functions:add_height"],
}


def command(checkout: Path, folder: Path, flags: list) -> tuple[float, float, int]:
    """Frames a second by the wall clock and by the report, and the boxes that were written."""
    outputs = ["--jsonl", "out.jsonl", "--report", "report.json"]
    path = os.pathsep.join([str(checkout), os.environ.get("PYTHONPATH", "")])
    start = time.perf_counter()
    run = subprocess.run(
        [sys.executable, "-m", "pipeline", "run", *flags, *outputs],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    seconds = time.perf_counter() - start
    assert not run.returncode, run.stderr
    report, lines = ((folder / name).read_text() for name in ("report.json", "out.jsonl"))
    return lines.count("\n") / seconds, json.loads(report)["fps"], lines.count('"box"')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("clip", "model", "release"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--streams", type=int, default=28)
    parser.add_argument("--loops", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ways", nargs="+", choices=_WAYS, default=list(_WAYS))
    parser.add_argument("--as-it-is", action="store_true", help="in the clip's codec, not H.264")
    arguments, flags = parser.parse_known_args()
    ways = {"release": (arguments.release, [])} | {w: (_HERE, _WAYS[w]) for w in arguments.ways}
    rates = {way: [] for way in ways}
    with tempfile.TemporaryDirectory() as name:
        folder, clip = Path(name), arguments.clip
        (folder / "functions.py").write_text(_FUNCTIONS)
        clip = clip if arguments.as_it_is else as_h264(clip, folder / "h264.mp4")
        paths = [looped(clip, arguments.loops, folder / "looped.mp4")] * arguments.streams
        flags += [*paths, "-m", arguments.model]
        for checkout, own in ways.values():  # so that engines and kernels are cached
            command(checkout, folder, [*flags, *own, "--max-frames", "8"])
        for _ in range(arguments.rounds):
            for way, (checkout, own) in ways.items():
                wall, reported, boxes = command(checkout, folder, flags + own)
                rates[way].append((wall, reported))
                print(f"  {way}: {wall:,.0f} and {reported:,.0f} frames/s, {boxes:,} boxes")
    medians = {way: list(map(statistics.median, zip(*r, strict=True))) for way, r in rates.items()}
    for way, (wall, reported) in medians.items():
        wall_then, reported_then = medians["release"]
        print(
            f"{way}: {wall:,.0f} frames/s by the wall clock ({wall / wall_then:.1%}), "
            f"{reported:,.0f} in its report ({reported / reported_then:.1%})"
        )


if __name__ == "__main__":
    main()
