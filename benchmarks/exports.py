"""Runs the export commands that the pipeline prints, and compares each result with its library.

python -m benchmarks.exports FOLDER_OF_PICTURES SCRATCH_FOLDER

The commands install PyTorch into the scratch folder, and download the models.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from pipeline import Frame, InputError, Pipeline
from pipeline.core.overlaps import iou

_REPOSITORIES = ("google/vit-base-patch16-224", "timm/resnet18.a1_in1k", "facebook/detr-resnet-50")


def exported(repository: str, picture: Path, scratch: Path) -> Path:
    try:
        Pipeline(picture, repository)
    except InputError as error:
        advice, *commands = str(error).splitlines()
        subprocess.run(" && ".join(commands), shell=True, cwd=scratch, check=True, stdout=2)
        return scratch / re.search(r"give -m (\S+):$", advice)[1]
    raise SystemExit(f"{repository} has an ONNX file now.")


def of_classes(frames: list[Frame], expected: list) -> str:
    scores = np.array(expected)
    best = np.array([frame.classes.class_id[0] for frame in frames])
    gaps = np.abs(
        [frame.classes.confidence[0] for frame in frames] - scores[range(len(best)), best]
    )
    same = np.count_nonzero(best == scores.argmax(axis=1))
    return f"the same best class for {same} of {len(best)}; scores differ by {gaps.mean():.3f}"


def of_boxes(frames: list[Frame], expected: list) -> str:
    overlaps, gaps = [], []
    for frame, rows in zip(frames, expected, strict=True):
        found = frame.detections
        for *box, score, class_id in rows:
            box = np.clip([box], 0, [frame.width, frame.height] * 2)
            own = iou(box, found.xyxy)[0] * (found.class_id == class_id)
            overlaps.append(own.max())
            gaps.append(abs(score - found.confidence[own.argmax()]))
    close = np.count_nonzero(np.array(overlaps) > 0.9)
    return (
        f"{close} of {len(overlaps)} boxes above 0.7 overlap theirs by over 0.9, and "
        f"{np.mean(overlaps):.3f} on average; scores differ by {np.mean(gaps):.3f}"
    )


def main(folder: str, scratch: str) -> None:
    pictures, script = sorted(Path(folder).absolute().iterdir()), Path(__file__)
    for repository in _REPOSITORIES:
        model = exported(repository, pictures[0], Path(scratch))
        library = [Path(scratch, "exporter/bin/python"), script.with_name("own_libraries.py")]
        expected = json.loads(subprocess.check_output([*library, repository, *pictures]))
        # One by one, as a folder's pictures would share one input size.
        frames = [frame for path in pictures for frame in Pipeline(path, model, device="cpu")]
        print(f"{repository}: {(of_classes if frames[0].classes else of_boxes)(frames, expected)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
