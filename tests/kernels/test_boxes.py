"""Decoding and NMS against plain NumPy and OpenCV's NMS."""

import cv2
import numpy as np
import pytest

from pipeline.core.heads import Selection
from pipeline.core.pictures import RGB, Layout, Plane, Size
from pipeline.kernels.tables import plan_decoding
from pipeline.models.families.base import Signature
from pipeline.models.families.detr import DETR
from pipeline.models.families.yolox import YOLOX
from tests.helpers.kernel_runners import SIMULATED, runner_for, table_for

pytestmark = pytest.mark.filterwarnings("ignore:.*Grid size", "ignore:invalid value")

INPUT = Size(96, 96) if SIMULATED else Size(416, 416)
PICTURES = [Size(1920, 1080), Size(300, 400)]
CLASSES = 3
CONF = 0.8 if SIMULATED else 0.3
EVERYTHING = Selection(CONF, 0.45, (), 2000)


@pytest.fixture(params=["cpu", "cuda"])
def runner(request):
    return runner_for(request.param)


def find(runner, family, outputs, selection=EVERYTHING):
    shapes = {name: values.shape[1:] for name, values in outputs.items()}
    decoding = plan_decoding(family.head(Signature(shapes, INPUT)), shapes, INPUT, selection)
    layouts = [Layout((Plane(0, 1, 1, 1, 1),) * 3, RGB, size, 1) for size in PICTURES]
    table = table_for(layouts, family.takes, INPUT)
    return runner.find_boxes(outputs, decoding, table, selection.max_detections)


def cells():
    grids = [np.mgrid[: INPUT.height // s, : INPUT.width // s][::-1] for s in (8, 16, 32)]
    strides = np.repeat([8, 16, 32], [grid[0].size for grid in grids])
    return np.concatenate([grid.reshape(2, -1).T for grid in grids]), strides[:, None]


def yolox_output():
    output = np.random.default_rng(1).uniform(0, 1, (2, len(cells()[1]), 5 + CLASSES))
    output[..., 2:4] = output[..., 2:4] * 0.5 + 1.7
    return np.float32(output)


def yolox_reference(output, picture, selection):
    grid, strides = cells()
    centres, sides = (output[:, :2] + grid) * strides, np.exp(output[:, 2:4]) * strides
    scores, classes = output[:, 4] * output[:, 5:].max(1), output[:, 5:].argmax(1)
    boxes = np.hstack([centres - sides / 2, sides])
    kept = []
    for class_id in selection.class_ids or range(CLASSES):
        own = np.flatnonzero(classes == class_id)
        picked = cv2.dnn.NMSBoxes(boxes[own], scores[own], selection.conf, selection.iou)
        kept += own[np.array(picked, int)].tolist()
    kept.sort(key=lambda index: -scores[index])
    corners = np.hstack([boxes[kept, :2], boxes[kept, :2] + boxes[kept, 2:]])
    corners = (corners * max(picture) / INPUT.width).clip(0, np.tile(picture, 2))
    rows = np.column_stack([corners, scores[kept], classes[kept]])
    return rows[(corners[:, 2:] > corners[:, :2]).all(1)]


@pytest.mark.parametrize("class_ids", [(), (2,)])
def test_yolox_boxes(runner, class_ids):
    output, selection = yolox_output(), EVERYTHING._replace(class_ids=class_ids)
    rows, counts = find(runner, YOLOX, {"output": output}, selection)
    for frame, picture in enumerate(PICTURES):
        expected = yolox_reference(output[frame], picture, selection)
        assert counts[frame] == len(expected) > 0
        np.testing.assert_allclose(rows[frame, : len(expected)], expected, rtol=1e-4, atol=0.01)


def test_the_cap_keeps_the_best_and_shows_in_the_count(runner):
    output = yolox_output()
    rows, counts = find(runner, YOLOX, {"output": output}, EVERYTHING._replace(max_detections=2))
    assert counts == [3, 3]
    expected = yolox_reference(output[1], PICTURES[1], EVERYTHING)[:2]
    np.testing.assert_allclose(rows[1], expected, rtol=1e-4, atol=0.01)


def test_of_equal_scores_the_first_candidate_wins(runner):
    output = np.zeros_like(yolox_output())
    output[0, [1, 2, 130], 4:6] = 1
    output[0, [1, 2, 130], 2:4] = 6
    output[0, 1, :4] = (0, 0, 1, 1)
    rows, counts = find(runner, YOLOX, {"output": output})
    assert counts == [2, 0]
    assert rows[0, 0, 2] < rows[0, 1, 2]


@pytest.mark.parametrize(("column", "value"), [(0, np.nan), (3, np.inf), (4, np.nan), (7, np.nan)])
def test_output_that_is_not_finite_is_never_no_objects(runner, column, value):
    output = np.zeros_like(yolox_output())
    output[1, -1, column] = value
    assert find(runner, YOLOX, {"output": output})[1] == [0, -1]


def test_detr_boxes(runner):
    random = np.random.default_rng(2)
    logits = np.float32(random.normal(0, 3, (2, 8 if SIMULATED else 100, CLASSES + 1)))
    boxes = np.float32(random.uniform(0.4, 0.5, (*logits.shape[:2], 4)))
    rows, counts = find(runner, DETR, {"logits": logits, "pred_boxes": boxes})
    shares = (np.exp(logits) / np.exp(logits).sum(2, keepdims=True))[..., :-1]
    for frame, picture in enumerate(PICTURES):
        centres, sides = boxes[frame, :, :2], boxes[frame, :, 2:]
        corners = np.hstack([centres - sides / 2, centres + sides / 2]) * np.tile(picture, 2)
        expected = np.column_stack([corners, shares[frame].max(1), shares[frame].argmax(1)])
        expected = expected[np.argsort(-expected[:, 4])][: (expected[:, 4] > CONF).sum()]
        assert counts[frame] == len(expected) > 0
        np.testing.assert_allclose(rows[frame, : len(expected)], expected, rtol=1e-4)


def test_each_frame_gets_the_best_of_its_own_phrases(runner):
    random = np.random.default_rng(2)
    vectors, phrases = (
        random.normal(size=shape).astype(np.float32) for shape in ((2, 130, 5), (4, 5))
    )
    classes = np.zeros((2, 5, 2), np.float32)
    classes[0, 2], classes[1, [1, 4]], vectors[1, 0, 0] = (np.inf, -1), (np.inf, -1), np.nan
    matches = runner.match_phrases(vectors, phrases, classes)
    logits = np.where(classes[:, None, 1:, 1] < 0, -np.inf, vectors @ phrases.T)[:, 1:]
    np.testing.assert_allclose(
        matches[:, 1:], np.dstack([logits.max(2), logits.argmax(2)]), atol=1e-5
    )
    assert not np.isfinite(matches[1, 0, 0])
