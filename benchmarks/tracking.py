"""The tracker's accuracy and speed, line counts, and a million frames of short-lived objects.

python -m benchmarks.tracking MOT_FOLDER [VTEST_AVI MODEL]

Needs what the tests need, and TrackEval. The sequences are named in tests/helpers/mot.py.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from pipeline import Detections, Pipeline, Tracker
from pipeline.config.shapes import check_shapes
from pipeline.core.pictures import Size
from tests.helpers import mot
from tests.helpers.tracking import TrackedStream

_FRAMES, _PARTS = 1_000_000, 5
_OBJECTS, _LIFE = 10, 20


def accuracy_and_speed(folder: Path) -> None:
    scores = []
    for name in mot.MOT17:
        with tempfile.TemporaryDirectory() as scratch:
            scores.append(mot.hota(folder / name, Path(scratch)))
        sequence = mot.read(folder / name, "det.txt")
        frames, tracker = list(map(mot.detections, sequence.frames)), Tracker(sequence.rate)
        start = time.perf_counter()
        for found in frames:
            tracker.update(found.xyxy, found.confidence, found.class_id)
        each_ms = 1000 * (time.perf_counter() - start) / len(frames)
        print(f"{name}: HOTA {scores[-1]:.1f}, {each_ms:.3f} ms a frame")
    print(f"Mean HOTA {statistics.mean(scores):.1f}")


def counts(folder: Path, video_and_model: tuple[str, ...]) -> None:
    truth, lines = mot.read(folder / mot.CAMPUS, "gt.txt"), mot.CAMPUS_LINES
    print("Ground truth:", mot.true_crossings(truth, lines))
    print("From the true boxes:", mot.counted_crossings(mot.as_certain(truth), lines))
    print("From det.txt:", mot.counted_crossings(mot.read(folder / mot.CAMPUS, "det.txt"), lines))
    if video_and_model:
        stats = Pipeline(*video_and_model, lines=lines, classes=["person"]).run()
        print("From the pixels:", stats["streams"][0]["counts"])


def endurance() -> None:
    shapes = check_shapes({"line": [[0.5, 0], [0.5, 1]]}, "lines", "")
    shapes |= check_shapes({"zone": [[0.2, 0.2], [0.8, 0.2], [0.5, 0.9]]}, "zones", "")
    stream, size = TrackedStream(shapes, ["thing"], 0.25), Size(1920, 1080)
    random = np.random.default_rng(0)
    corners = random.uniform(0, 1000, (_OBJECTS, 2)).astype(np.float32)
    scores, classes = np.full(_OBJECTS, 0.9, np.float32), np.zeros(_OBJECTS, np.int32)
    for part in range(_PARTS):
        start, each = time.process_time(), _FRAMES // _PARTS
        for index in range(part * each, (part + 1) * each):
            corners += 4
            if index % (_LIFE // _OBJECTS) == 0:
                corners[index // (_LIFE // _OBJECTS) % _OBJECTS] = random.uniform(0, 1000, 2)
            found = Detections(np.hstack([corners, corners + 60]), scores, classes)
            stream.step(found, index / 30, size)
        each_ms = 1000 * (time.process_time() - start) / each
        memory = psutil.Process().memory_info().rss / 2**20
        tracks = stream.summary()["tracks"]
        print(f"{index + 1:,} frames, {tracks:,} tracks: {each_ms:.3f} ms each, {memory:.1f} MiB")


def main(folder: str, *video_and_model: str) -> None:
    accuracy_and_speed(Path(folder))
    counts(Path(folder), video_and_model)
    endurance()


if __name__ == "__main__":
    main(*sys.argv[1:])
