"""The tracker's accuracy and speed, counts, objects, and a million frames of short-lived objects.

python -m benchmarks.tracking DATA

Needs what the tests need, and TrackEval. DATA is the tests' folder of data.
"""

import statistics
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import psutil

from pipeline import Detections, Pipeline, Tracker
from pipeline.analytics.rows import Rows
from pipeline.config.shapes import check_shapes
from pipeline.core.pictures import Size
from tests.helpers import campus, mot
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


def counts(folder: Path, video: Path, model: Path) -> None:
    truth, lines = mot.read(folder / mot.CAMPUS, "gt.txt"), mot.CAMPUS_LINES
    print("Ground truth:", mot.true_crossings(truth, lines))
    print("From the true boxes:", mot.counted_crossings(mot.as_certain(truth), lines))
    print("From det.txt:", mot.counted_crossings(mot.read(folder / mot.CAMPUS, "det.txt"), lines))
    stats = Pipeline(video, model, lines=lines, classes=["person"]).run()
    print("From the pixels:", stats["streams"][0]["counts"])


def objects(data: Path, model: Path) -> None:
    reid = {"reid": data / "models/osnet_x0_25_msmt17.onnx"}
    for variant, max_fps, more in product(campus.FILTERS, (None, 5), ({}, reid)):
        with tempfile.TemporaryDirectory() as scratch:
            own = campus.measure(
                data, model, Path(scratch), variant, moving=True, max_fps=max_fps, **more
            )
        print(
            f"{variant}, {max_fps or 10} frames/s{', reid' * bool(more)}: {own.objects} objects, "
            f"IDF1 {own.idf1:.1f}, visits {own.visits}, inside off by {max(own.inside_error):.2f}, "
            f"{len(own.false_alerts)} of {own.alerts} alerts false, {own.crops:.1%} looked at"
        )


def endurance() -> None:
    shapes = check_shapes("lines", {"line": [[0.5, 0], [0.5, 1]]}, "")
    shapes |= check_shapes("zones", {"zone": [[0.2, 0.2], [0.8, 0.2], [0.5, 0.9]]}, "")
    rows = Rows()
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
            rows(stream.batch(found, index / 30, size))
        each_ms = 1000 * (time.process_time() - start) / each
        memory = psutil.Process().memory_info().rss / 2**20
        tracks = stream.summary()["tracks"]
        print(f"{index + 1:,} frames, {tracks:,} tracks: {each_ms:.3f} ms each, {memory:.1f} MiB")


def main(folder: str) -> None:
    data = Path(folder)
    model = data / "models/yolox_nano.onnx"
    accuracy_and_speed(data / "mot")
    counts(data / "mot", data / "clips/vtest.avi", model)
    objects(data, model)
    endurance()


if __name__ == "__main__":
    main(*sys.argv[1:])
