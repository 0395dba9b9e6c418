"""The heat map and highlights pay no heed to what never moves."""

import numpy as np
import pytest

from pipeline import Detections, Frame, Pipeline
from pipeline.core.pictures import Size
from pipeline.render.heat import HeatMap
from pipeline.transcode.highlights import spans_of
from pipeline.transcode.options import Highlights


def street(is_tracked):
    """A signpost flickers. At 30 s somebody walks past it, stands for 15 s, and is gone."""
    random = np.random.default_rng(0)
    for index in range(600):
        time, boxes = index / 10, {}
        if index % 50 < 30 and random.random() < 0.8:
            boxes[1 + index // 50] = np.add([100, 50, 130, 130], random.normal(0, 1, 4))
        if 30 <= time < 50:
            boxes[99] = [(x := 20 + 50 * min(time - 30, 5)), 70, x + 30, 150]
        ids = list(boxes) if is_tracked else None
        found = Detections(list(boxes.values()), [0.5] * len(boxes), [0] * len(boxes), ids)
        events = [{"type": "entered", "track_id": i} for i in ids or () if index % 50 == 1]
        yield Frame("a", index, time, 400, 200, found, events=events)


@pytest.mark.parametrize("is_tracked", [False, True])
def test_highlights_keep_only_the_walker(is_tracked):
    spans = spans_of(Highlights(1, only_events=False), street(is_tracked), 0)
    assert spans == [pytest.approx((29, 50.9), abs=0.01)]


def test_the_heat_is_where_the_walker_stood():
    heat = HeatMap()
    for frame in street(is_tracked=False):
        heat.add(frame)
    levels = heat.levels(Size(400, 200))
    assert levels[150, 285] > 240 and levels[150, 200] > 20 and levels[126, 115] == 0


@pytest.mark.slow
def test_the_signpost_of_a_real_clip_is_not_warm(data, yolox):
    heat, seen = HeatMap(), 0
    for frame in Pipeline(data / "clips/vtest.avi", yolox, classes="person", max_frames=300):
        heat.add(frame)
        seen += (np.abs(frame.detections.xyxy - (30, 110, 47, 142)).max(axis=1) < 6).any()
    levels = heat.levels(Size(768, 576))
    assert seen > 200 and levels[142, 38] < 100 and (levels[200:330, 350:700] > 100).any()
