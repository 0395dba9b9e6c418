"""`pipeline batch` as a whole command, with the loading of the model.

python -m benchmarks.archive CLIP MODEL           200 copies of a clip against 28 long files
python -m benchmarks.archive CLIP MODEL --many    2,000 copies of a very short clip against 200
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.clips import as_h264, looped


def batch(clip: Path, copies: int, model: Path) -> tuple[float, float, float]:
    """Its seconds, its frames a second, and the peak memory of all its processes in MiB."""
    with tempfile.TemporaryDirectory(dir=clip.parent) as name:
        folder, peak = Path(name), 0
        for number in range(copies):
            (folder / f"in/{number % 10}").mkdir(parents=True, exist_ok=True)
            os.link(clip, folder / f"in/{number % 10}/{number}.mp4")
        command = [sys.executable, "-m", "pipeline", "batch", "in", "--out", "out"]
        command += ["-m", model.absolute(), "--report", "report.json"]
        start = time.perf_counter()
        run = psutil.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
        while run.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in (run, *run.children())))
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        report = json.loads((folder / "report.json").read_text())
        assert report["done"] == len(list(folder.glob("out/*/*.jsonl"))) == copies
    rate, mib = report["frames"] / seconds, peak / 2**20
    print(f"  {copies:,} files: {seconds:.1f} s, {rate:,.0f} frames/s, {mib:,.0f} MiB")
    return seconds, rate, mib


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--many", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), arguments.model
        short = looped(as_h264(arguments.clip, folder / "h264.mp4"), 1, folder / "short.mp4")
        if arguments.many:
            few, many = (batch(short, copies, model) for copies in (200, 2000))
            print(f"{many[0] / few[0]:.1f} × the time, and {many[2] / few[2]:.2f} × the memory")
        else:
            long = batch(looped(short, 7, folder / "long.mp4"), 28, model)
            print(f"Clips run at {batch(short, 200, model)[1] / long[1]:.1%} of long files' rate")


if __name__ == "__main__":
    main()
