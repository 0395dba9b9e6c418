"""A second model on every person, with and without reuse, and tiles of 4K video.

python -m benchmarks.crops CLIP DETECTOR EMBEDDER [--uhd CLIP]

The rates are those of the report, so they leave the start out.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.clips import as_h264, looped
from benchmarks.engine_speed import batch_ms
from pipeline import Detections, Frame, Pipeline, Predictor
from pipeline.analytics.tiles import tiling_for
from pipeline.config.settings import Settings
from pipeline.core.pictures import Size

_FILES, _TILE = 28, 416


def crops_per_second(report: dict) -> float:
    return sum(s["secondary"]["look"]["crops"] for s in report["streams"]) / report["seconds"]


def in_a_loop(files: list[Path], detector: Path, embedder: Path) -> float:
    """What users would write without `secondary`."""
    count, settings = 0, {"classes": "person", "keep_frames": True}
    with Predictor(embedder) as embed, Pipeline(files, detector, **settings) as video:
        start = time.perf_counter()
        for frame in video:
            picture, boxes = frame.image(), frame.detections.xyxy.astype(int)
            count += len(embed([picture[y1 : y2 + 1, x1 : x2 + 1] for x1, y1, x2, y2 in boxes]))
            if time.perf_counter() - start > 3:
                break
        return count / (time.perf_counter() - start)


def memory_in_a_crowd(clip: Path, detector: Path, second: dict, frames: int) -> list[int]:
    """MiB after a tenth of the frames and after all, with 300 objects that come and go."""

    def crowd(frame: Frame) -> None:
        y, x = np.divmod(np.arange(300), 30)
        corners = np.column_stack([60 * x + 30 * (frame.index // 20 % 2), 100 * y])
        frame.detections = Detections(np.hstack([corners, corners + 20]), [0.9] * 300, [0] * 300)

    marks, settings = [], {"on_detect": crowd, "track": True, "max_frames": frames}
    for frame in Pipeline(clip, detector, secondary=second, **settings):
        if frame.index + 1 in (frames // 10, frames):
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            marks.append(pages * os.sysconf("SC_PAGESIZE") >> 20)
    return marks


def tiles(clip: Path, detector: Path) -> None:
    with Pipeline([clip] * 4, detector, tile=_TILE, max_frames=100) as video:
        *_, frame = video
    count = len(tiling_for(None, _TILE, 0.45, 300)(Size(frame.width, frame.height)).tiles) + 1
    report = video.stats()
    alone = 1000 * report["batch"] / batch_ms(Settings(model=str(detector)))[0]
    rate = report["fps"] * count
    print(f"Tiles: {rate:,.0f} a second, {count} a frame; {rate / alone:.0%} of the engine alone")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("clip", "detector", "embedder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--uhd", type=Path)
    arguments = parser.parse_args()
    detector, second = arguments.detector, {"look": arguments.embedder}
    with tempfile.TemporaryDirectory() as name:
        clip = as_h264(arguments.clip, Path(name) / "h264.mp4")
        files, people = [clip] * _FILES, {"classes": "person", "track": True}
        alone = Pipeline(files, detector, **people).run()["fps"]
        reusing = Pipeline(files, detector, secondary=second, **people).run()["fps"]
        print(f"With reuse: {reusing:,.0f} frames/s, {reusing / alone:.0%} of {alone:,.0f}")
        every = crops_per_second(
            Pipeline(files, detector, secondary=second, classes="person").run()
        )
        loop = in_a_loop(files, detector, arguments.embedder)
        print(f"Every person: {every:,.0f} crops/s, {every / loop:.1f} times a loop's {loop:,.0f}")
        if arguments.uhd:
            tiles(looped(arguments.uhd, 10, Path(name) / "uhd.mp4"), detector)
        long = looped(clip, 5, Path(name) / "long.mp4")
        print(f"Memory in a crowd: {memory_in_a_crowd(long, detector, second, 3000)} MiB")


if __name__ == "__main__":
    main()
