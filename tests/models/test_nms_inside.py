"""An export whose NMS is cut off gives the boxes that the whole graph gives in ONNX Runtime."""

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from pipeline import InputError, Pipeline, Predictor
from pipeline.core.overlaps import iou
from pipeline.models.probe import plain_input
from tests.helpers import layouts
from tests.helpers.matching import differences
from tests.helpers.toy_model import load, save

SEVEN = (
    *("end2end", "seven-columns", "free-rows", "dets-labels"),
    *("tensorflow", "many-classes", "five-columns"),
)


def with_nms(yolox, *, by_class, conf=0.4, overlap=0.3, most=50, last_step=None, but_class=None):
    """As torchvision writes it, over each box's best score, or as YOLOv7, over each class's."""
    m = layouts.Wrapped(yolox)
    scores = m.scores if by_class else m.op("ReduceMax", m.scores, axes=[2])
    limits = [most], np.float32([overlap]), np.float32([conf])
    turned = m.op("Transpose", scores, perm=[0, 2, 1])
    chosen = m.op("NonMaxSuppression", m.corners, turned, *limits)
    kept = m.op("Gather", chosen, np.int64(2), axis=1)
    score = m.op("Reshape", m.op("GatherND", turned, chosen), [1, -1, 1])
    if by_class:
        class_id = m.op("Reshape", m.op("Gather", chosen, [1], axis=1), [1, -1, 1])
    else:
        class_id = m.op("Gather", m.op("ArgMax", m.scores, axis=2), kept, axis=1)
    boxes = m.op("Gather", m.corners, kept, axis=1)
    boxes = m.op(last_step, boxes, np.float32(0.9)) if last_step else boxes
    rows = m.join(boxes, score, m.op("Cast", class_id, to=onnx.TensorProto.FLOAT))
    if but_class:
        rows = m.op("Where", m.op("Equal", class_id, np.int64(but_class)), np.float32(0), rows)
    return m.finish(output0=rows)


@pytest.fixture
def square(hard):
    """In the model's own size, so that no resize comes between the two."""
    return cv2.resize(cv2.imread(hard / "street.png"), (416, 416))


def of_the_whole_graph(path, bgr):
    model = load(path)
    inputs = plain_input(bgr[..., ::-1], model.signature.size, model.takes)[None]
    rows = onnxruntime.InferenceSession(path).run(None, {"pixel_values": inputs})[0][0]
    return rows[np.argsort(-rows[:, 4])]


@pytest.mark.parametrize(
    "options",
    [
        {"by_class": True},
        {"by_class": False},
        {"by_class": False, "overlap": 0.05, "conf": 0.25},
        {"by_class": False, "most": 3},
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_graph_s_own_limits_apply(yolox, square, tmp_path, options):
    path = save(with_nms(yolox, **options), tmp_path / "m.onnx")
    assert all(node.op_type != "NonMaxSuppression" for node in load(path).graph.graph.node)
    [frame] = Pipeline([square], path, device="cpu")
    found, expected = frame.detections, of_the_whole_graph(path, square)
    if options["by_class"]:  # where the graph also reports a box in its second best class
        expected = expected[np.sort(np.unique(expected[:, :4], axis=0, return_index=True)[1])]
    assert len(found) >= 3 and found.class_id.tolist() == expected[:, 5].tolist()
    np.testing.assert_allclose(found.xyxy, expected[:, :4].clip(0, 416), atol=0.05)
    np.testing.assert_allclose(found.confidence, expected[:, 4], atol=1e-3)


def test_the_user_s_limits_come_before_the_graph_s(yolox, square, tmp_path):
    path = save(with_nms(yolox, by_class=True), tmp_path / "m.onnx")
    [ours], [plain] = (Pipeline([square], m, conf=0.1, iou=0.8) for m in (path, yolox))
    assert len(ours.detections) == len(plain.detections) > len(of_the_whole_graph(path, square))


def test_a_tail_that_changes_its_boxes_is_left_in(device, yolox, square, tmp_path):
    path = save(with_nms(yolox, by_class=False, last_step="Mul"), tmp_path / "m.onnx")
    assert load(path).nms is None
    try:
        [frame] = Pipeline([square], path, device=device, batch=1)
    except InputError as error:
        assert device == "cuda" and "without NMS" in str(error)
    else:
        expected = of_the_whole_graph(path, square)[:, :4].clip(0, 416)
        assert iou(frame.detections.xyxy, expected).max(axis=0).min() > 0.9


def test_a_filter_by_class_after_nms_is_left_in(yolox, square, tmp_path):
    path = save(with_nms(yolox, by_class=False, but_class=7), tmp_path / "m.onnx")
    [frame] = Pipeline([square], path, device="cpu")
    assert load(path).nms is None and set(frame.detections.class_name) == {"person", "car"}


@pytest.mark.parametrize("name", SEVEN)
@pytest.mark.slow
def test_a_batch_on_this_device_gives_the_boxes_of_the_uncut_graph(device, hard, name, monkeypatch):
    street = cv2.imread(hard / "street.png")
    pictures = [street, street[:, ::-1].copy(), street[100:, 200:].copy()]
    with Predictor(hard / f"{name}.onnx", device=device) as predict:
        found = [frame.detections for frame in predict(pictures)]
    assert load(hard / f"{name}.onnx").nms
    monkeypatch.setattr("pipeline.models.recognition.without_nms", lambda model: model)
    with Predictor(hard / f"{name}.onnx", device="cpu", batch=1) as predict:
        expected = [predict(picture).detections for picture in pictures]
    overlaps, gaps = differences(found, expected, above=0.3)
    print(name, device, len(overlaps) // 2, "boxes; IoU from", overlaps.min(), gaps.max())
    assert len(overlaps) > 30 and overlaps.min() > (0.999 if device == "cpu" else 0.85)
    assert gaps.max() < (1e-3 if device == "cpu" else 0.05)
