"""`vtest.avi` against MOTChallenge's labels: objects, IDF1, visits, occupancy and crowd alerts."""

import subprocess
from typing import NamedTuple

import numpy as np

from pipeline import Pipeline
from pipeline.core.overlaps import iou
from tests.helpers import mot
from tests.helpers.needs import need_program

FILTERS = {"plain": None, "mirrored": "hflip", "reversed": "reverse"}
ZONES = [(350, 200, 520, 330), (0, 150, 300, 576), (520, 170, 768, 420), (250, 130, 560, 400)]
_WIDTH, _HEIGHT, _RATE, _LEAVES_AT = 768, 576, 10, 6


class Outcome(NamedTuple):
    objects: int
    idf1: float
    visits: list[tuple[int, int]]  # for each zone: ours, and the truth
    inside_error: list[float]
    alerts: int
    false_alerts: list[dict]
    crops: float  # for each box


def measure(data, model, folder, variant, **settings):
    clip, truth = data / "clips/vtest.avi", mot.read(data / "mot" / mot.CAMPUS, "gt.txt").frames
    people, zones = [(rows[:, 1].astype(int), mot.detections(rows).xyxy) for rows in truth], ZONES
    if FILTERS[variant]:
        turn = ["-i", clip, "-vf", FILTERS[variant], "-c:v", "utvideo", clip := folder / "a.avi"]
        subprocess.run([need_program("ffmpeg"), "-v", "error", "-y", *turn], check=True)
    if variant == "mirrored":
        people = [(ids, _mirrored(boxes)) for ids, boxes in people]
        zones = _mirrored(np.array(ZONES)).tolist()
    people = people[:: -1 if variant == "reversed" else 1]
    shapes = {f"z{n}": [[a, b], [c, b], [c, d], [a, d]] for n, (a, b, c, d) in enumerate(zones)}
    alerts = {f"{z} {most}": {"zone": z, "more_than": most} for z in shapes for most in range(7)}
    video = Pipeline(clip, model, classes="person", zones=shapes, alerts=alerts, **settings)
    frames = list(video)
    [report], numbers = video.stats()["streams"], [frame.index for frame in frames]
    true = {name: _visits(people, zone) for name, zone in zip(shapes, zones, strict=True)}
    started = [e | {"at": f.index} for f in frames for e in f.events if e.get("state") == "started"]

    def is_false(alert):
        inside = true[alert["zone"]][1][max(0, alert["at"] - 2 * _RATE) : alert["at"] + 1]
        return inside.max() <= alerts[alert["name"]]["more_than"]

    return Outcome(
        report["tracks"],
        _idf1([people[number] for number in numbers], [frame.detections for frame in frames]),
        [(report["counts"][name]["entered"], visits) for name, (visits, _) in true.items()],
        [
            float(np.abs([f.counts[name]["inside"] for f in frames] - inside[numbers]).mean())
            for name, (_, inside) in true.items()
        ],
        len(started),
        list(filter(is_false, started)),
        report.get("reid_crops", 0) / sum(len(frame.detections) for frame in frames),
    )


def _mirrored(boxes):
    return np.column_stack([_WIDTH - boxes[:, 2], boxes[:, 1], _WIDTH - boxes[:, 0], boxes[:, 3]])


def _visits(people, zone):
    """How many there are, and how many people are inside in each frame."""
    inside, visits, counts = set(), 0, []
    for ids, boxes in people:
        x, y = (boxes[:, 0] + boxes[:, 2]) / 2, boxes[:, 3].clip(0, _HEIGHT)
        outside = np.max([zone[0] - x, x - zone[2], zone[1] - y, y - zone[3]], axis=0)
        inside &= set(ids[outside <= _LEAVES_AT])
        visits += len(set(ids[outside <= 0]) - inside)
        inside |= set(ids[outside <= 0])
        counts.append(len(inside))
    return visits, np.array(counts)


def _idf1(people, found):
    """By TrackEval."""
    from trackeval.metrics import Identity

    found = [one[one.tracker_id > 0] for one in found]
    true_ids, ids = [ids - 1 for ids, _ in people], [one.tracker_id - 1 for one in found]
    data = {"gt_ids": true_ids, "tracker_ids": ids}
    for side, own in (("gt", np.concatenate(true_ids)), ("tracker", np.concatenate(ids))):
        data |= {f"num_{side}_dets": len(own), f"num_{side}_ids": own.max() + 1}
    data["similarity_scores"] = [iou(a[1], b.xyxy) for a, b in zip(people, found, strict=True)]
    return 100 * Identity({"PRINT_CONFIG": False}).eval_sequence(data)["IDF1"]
