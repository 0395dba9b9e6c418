"""How many missed people the frames of `pipeline dataset` hold, and its memory on a long video.

python -m benchmarks.dataset DATA [--loops N]

DATA is the tests' folder of data. A person is missed if no box of the model's overlaps their
labelled box by half.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.clips import looped
from benchmarks.memory import command_peak_mib
from pipeline import Pipeline
from pipeline.core.overlaps import iou
from tests.helpers import mot

_FRAMES = 40
_MODELS = ("yolox_nano", "yolo11n", "nanodet_m_416")


def missed_people(data: Path, video: Path, model: Path) -> np.ndarray:
    """In each frame."""
    truth = map(mot.detections, mot.read(data / "mot" / mot.CAMPUS, "gt.txt").frames)
    pairs = zip(truth, Pipeline(video, model, classes=["person"]), strict=True)
    overlaps = (iou(people.xyxy, frame.detections.xyxy) for people, frame in pairs)
    return np.array([np.count_nonzero(own.max(axis=1, initial=0) < 0.5) for own in overlaps])


def pick(video: Path, *models: Path) -> tuple[list[int], float]:
    """Returns the numbers of the picked frames, and the command's peak memory in MiB."""
    flags = [part for model in models for part in ("-m", model)]
    flags += ["--classes", "person", "--frames", str(_FRAMES)]
    with tempfile.TemporaryDirectory() as folder:
        peak = command_peak_mib("dataset", video, *flags, "--out", folder)
        rows = csv.DictReader(Path(folder, "frames.csv").read_text("utf-8-sig").splitlines())
        return [int(row["frame"]) for row in rows], peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--loops", type=int, default=10, help="the length of the long video")
    arguments = parser.parse_args()
    video = arguments.data / "clips/vtest.avi"
    models = [arguments.data / f"models/{name}.onnx" for name in _MODELS]
    for model, second in zip(models, [*models[1:], models[0]], strict=True):
        missed = missed_people(arguments.data, video, model)
        even = missed[np.linspace(0, len(missed) - 1, _FRAMES).round().astype(int)].sum()
        alone, both = (missed[pick(video, model, *more)[0]].sum() for more in ((), (second,)))
        print(
            f"{model.stem}: {even} in evenly spaced frames, and {_FRAMES * missed.mean():.0f} to "
            f"be expected by chance; {alone} in the picked ones; {both} with {second.stem} too"
        )
    with tempfile.TemporaryDirectory() as folder:
        long = looped(video, arguments.loops, Path(folder, "long.avi"))
        once, many = (pick(path, models[0])[1] for path in (video, long))
    print(f"Peak memory: {once:.0f} MiB, and {many:.0f} MiB for {arguments.loops} times as long")


if __name__ == "__main__":
    main()
