"""MOTChallenge sequences, and outside measures of tracking and counting."""

from configparser import ConfigParser
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pipeline import Detections, Tracker
from pipeline.config.shapes import check_shapes
from pipeline.core.pictures import Size
from tests.helpers.tracking import TrackedStream

MOT17 = ("MOT17-02", "MOT17-05", "MOT17-09", "MOT17-11")
CAMPUS = "PETS09-S2L1"
CAMPUS_LINES = {
    "upright": [[384, 0], [384, 576]],
    "level": [[0, 300], [768, 300]],
    "slanted": [[450, 150], [650, 450]],
}


class Sequence(NamedTuple):
    rate: float
    size: Size
    frames: list[np.ndarray]  # rows of frame, id, x, y, width, height, score


def read(folder, file):
    about = ConfigParser()
    about.read(folder / "seqinfo.ini")
    about, rows = about["Sequence"], np.loadtxt(folder / file, delimiter=",")[:, :7]
    frames = [rows[rows[:, 0] == number + 1] for number in range(about.getint("seqLength"))]
    size = Size(about.getint("imWidth"), about.getint("imHeight"))
    return Sequence(about.getfloat("frameRate"), size, frames)


def detections(rows):
    corners = np.float32(np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]]))
    return Detections(corners, np.float32(rows[:, 6]), np.zeros(len(rows), np.int32))


def track(sequence):
    tracker, found = Tracker(sequence.rate, size=sequence.size), map(detections, sequence.frames)
    return [tracker.update(one.xyxy, one.confidence, one.class_id) for one in found]


def hota(folder, scratch):
    """By TrackEval, from the input boxes and the ids that the tracker gives them."""
    import trackeval

    sequence = read(folder, "det.txt")
    rows = np.vstack(sequence.frames)
    rows[:, 1] = np.concatenate(track(sequence))
    (scratch / "ours/data").mkdir(parents=True, exist_ok=True)
    np.savetxt(scratch / f"ours/data/{folder.name}.txt", rows[rows[:, 1] > 0], "%g", ",")
    places = {"GT_FOLDER": str(folder.parent), "TRACKERS_FOLDER": str(scratch)}
    layout = {"GT_LOC_FORMAT": "{gt_folder}/{seq}/gt.txt", "SKIP_SPLIT_FOL": True}
    chosen = {"SEQ_INFO": {folder.name: len(sequence.frames)}, "TRACKERS_TO_EVAL": ["ours"]}
    dataset = trackeval.datasets.MotChallenge2DBox(
        places | layout | chosen | {"PRINT_CONFIG": False}
    )
    data = dataset.get_preprocessed_seq_data(
        dataset.get_raw_seq_data("ours", folder.name), "pedestrian"
    )
    return 100 * trackeval.metrics.HOTA().eval_sequence(data)["HOTA"].mean()


def true_crossings(truth, lines):
    """Every step of every labelled person's foot that cuts a line."""
    rows = np.vstack(truth.frames)
    last_pixel = np.subtract(truth.size, 1)  # some feet are labelled below the picture
    counts = {name: {"in": 0, "out": 0} for name in lines}
    for person in np.unique(rows[:, 1]):
        own = rows[rows[:, 1] == person]
        for before, after in pairwise((own[:, 2:4] + own[:, 4:6] * (0.5, 1)).clip(1, last_pixel)):
            for name, (start, end) in lines.items():
                system = np.column_stack([after - before, np.subtract(start, end)])
                if turn := np.linalg.det(system):
                    along_step, along_line = np.linalg.solve(system, start - before)
                    if 0 < along_step <= 1 and 0 <= along_line <= 1:
                        counts[name]["in" if turn > 0 else "out"] += 1
    return counts


def counted_crossings(sequence, lines, conf=0.25):
    stream = TrackedStream(check_shapes("lines", lines, ""), ["person"], conf)
    for index, rows in enumerate(sequence.frames):
        stream.step(detections(rows), index / sequence.rate, sequence.size)
    return stream.summary()["counts"]


def as_certain(truth):
    """The ground truth's last column is no score."""
    return truth._replace(frames=[np.insert(rows[:, :6], 6, 1, axis=1) for rows in truth.frames])
