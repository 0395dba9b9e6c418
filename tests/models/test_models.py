import logging

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from pipeline import InputError, Pipeline
from pipeline.core.pictures import InputFormat, Size
from pipeline.models import batching, graphs
from pipeline.models.half import imitate_half, to_half
from pipeline.models.labels import COCO, choose_labels, class_ids
from pipeline.models.probe import probe_inputs
from tests.helpers import layouts, media, toy_model
from tests.helpers.needs import need_download
from tests.helpers.toy_model import load

TOY = Size(128, 128)
PIXELS = InputFormat()


def test_a_real_export_is_rewritten_for_any_batch(yolox):
    model, size = load(yolox), Size(416, 416)
    graph = batching.for_batch(model.graph, size, model.takes, 8)
    pictures = np.random.default_rng(5).uniform(0, 255, (5, 3, 416, 416)).astype(np.float32)
    original = graphs.Session(onnx.load(yolox))
    expected = np.concatenate([original.run(one[None])["output"] for one in pictures])
    np.testing.assert_allclose(graphs.Session(graph).run(pictures)["output"], expected, atol=1e-4)


def test_a_batch_that_was_only_renamed_is_mended():
    renamed = toy_model.build()
    renamed.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    pictures = probe_inputs(4, TOY, PIXELS)
    assert graphs.Session(renamed).run(pictures)["output"].shape == (1, 4 * 336, 8)
    mended = batching.for_batch(renamed, TOY, PIXELS, 4)
    assert graphs.Session(mended).run(pictures)["output"].shape == (4, 336, 8)


def test_constant_resize_sizes_are_freed():
    nothing, sizes = np.zeros(0, np.float32), np.array([1, 336, 8])
    graph = toy_model.then(toy_model.build(), "Resize", nothing, nothing, sizes)
    assert graphs.fixed_batch(batching.for_batch(graph, TOY, PIXELS, 4)) is None


def test_a_graph_that_fails_the_proof_runs_at_batch_1_and_says_so(device, clip, tmp_path, caplog):
    model = toy_model.save(toy_model.mixing_frames(), tmp_path / "mixing.onnx")
    with caplog.at_level(logging.WARNING), Pipeline(clip, model, batch=4, device=device) as video:
        for index, frame in enumerate(video):
            media.assert_shows_scene(frame, index)
    assert (video.stats()["batch"], index) == (1, 19)
    assert "mixing.onnx runs at batch 1, not 4" in caplog.text


def test_finding_nothing_proves_nothing_about_a_graph_that_selects():
    graph = toy_model.then(toy_model.build(), "Mul", np.float32(0))
    assert graphs.fixed_batch(batching.for_batch(graph, TOY, PIXELS, 4)) is None
    graph.graph.node.append(helper.make_node("NonZero", ["output"], ["found"]))
    assert graphs.fixed_batch(batching.for_batch(graph, TOY, PIXELS, 4)) == 1


def half_precision_nodes(model):
    onnx.checker.check_model(model, full_check=True)
    types = {n: v.type.tensor_type.elem_type for n, v in graphs.inferred_values(model).items()}
    nodes = [node for node in model.graph.node if node.op_type != "Cast"]
    return [node for node in nodes if types[node.output[0]] == TensorProto.FLOAT16]


def test_fp16_covers_every_convolution_and_stays_close(yolox):
    model = load(yolox).graph
    half = to_half(model)
    kinds = [node.op_type for node in half_precision_nodes(half)]
    assert kinds.count("Conv") == 113
    assert "Transpose" not in kinds
    picture = probe_inputs(1, Size(416, 416), PIXELS)
    found, expected = (graphs.Session(m).run(picture)["output"] for m in (half, model))
    assert found.dtype == np.float32
    assert 0 < np.abs(found - expected).mean() < 0.01


def test_fp16_leaves_what_would_overflow_in_fp32():
    steps = [
        ("Conv", ["x", "one"], "first"),
        ("Pow", ["first", "two"], "squared"),
        ("ReduceSum", ["squared"], "total"),
        ("Sqrt", ["total"], "length"),
        ("Div", ["first", "length"], "unit"),
        ("Mul", ["unit", "huge"], "scaled"),
        ("Conv", ["scaled", "one"], "last"),
        ("Mul", ["last", "two"], "y"),
    ]
    weights = {"one": np.ones((1, 1, 1, 1)), "two": 2, "huge": 1e5}
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1, 8, 8]) for name in "xy")
    graph = helper.make_graph(
        [helper.make_node(kind, inputs, [name], name) for kind, inputs, name in steps],
        "norm",
        [x],
        [y],
        [numpy_helper.from_array(np.asarray(v, np.float32), n) for n, v in weights.items()],
    )
    half = to_half(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    )
    assert [node.name for node in half_precision_nodes(half)] == ["first", "last"]
    found = graphs.Session(half).run(np.full((1, 1, 8, 8), 300, np.float32))["y"]
    np.testing.assert_allclose(found, 25_000, rtol=1e-3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"", "empty"), (b"not a model" * 9, "not an ONNX model")],
)
def test_an_unusable_file_is_refused(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "m.onnx")


def test_unknown_outputs_are_described(tmp_path):
    graph = toy_model.then(toy_model.build(), "Reshape", np.array([1, 2, 3, 4, -1]))
    graph.graph.output[0].type.tensor_type.ClearField("shape")
    with pytest.raises(InputError, match=r"2×3×4×112.*yolox"):
        load(toy_model.save(graph, tmp_path / "m.onnx"))


def test_labels_come_from_a_file_then_metadata_then_coco(tmp_path):
    (tmp_path / "names.txt").write_bytes("Käse\r\n猫 \r\n\r\n".encode("utf-16"))
    metadata = {"names": "{1: 'b', 0: 'a'}"}
    assert choose_labels(2, str(tmp_path / "names.txt"), metadata) == ("Käse", "猫")
    assert choose_labels(2, None, metadata) == ("a", "b")
    assert choose_labels(80, None, {})[::79] == ("person", "toothbrush")
    assert choose_labels(2, None, {"names": "__import__('os')"}) == ("0", "1")
    with pytest.raises(InputError, match="2 names, but the model has 3"):
        choose_labels(3, str(tmp_path / "names.txt"), {})


def test_classes_by_name_or_number():
    assert class_ids(["Person", " traffic light", "2", 5], COCO) == (0, 9, 2, 5)
    with pytest.raises(InputError, match="Did you mean 'person'"):
        class_ids(["persn"], COCO)
    with pytest.raises(InputError, match="0 to 79"):
        class_ids([80], COCO)


def test_the_default_model_agrees_with_transformers():
    transformers = pytest.importorskip("transformers", reason="optional: needs transformers")
    torch = pytest.importorskip("torch")
    need_download()
    from pipeline.models.default import REPOSITORY, REVISION

    model = load(None)
    theirs = transformers.DetrForObjectDetection.from_pretrained(REPOSITORY, revision=REVISION)
    ours = graphs.Session(model.graph)
    for size in (Size(640, 384), Size(224, 352)):
        pictures = probe_inputs(2, size, model.takes)
        with torch.no_grad():
            expected = theirs.eval()(pixel_values=torch.from_numpy(pictures))
        found = ours.run(pictures)
        np.testing.assert_allclose(found["logits"], expected.logits, atol=5e-3)
        np.testing.assert_allclose(found["pred_boxes"], expected.pred_boxes, atol=5e-4)
    assert model.labels[17] == theirs.config.id2label[17]


def test_the_imitation_of_fp16_rounds_and_overflows_as_numpy_does():
    values = np.float32([1 / 3, -1234.567, 65_000, 66_000]).reshape(1, 1, 1, 4)
    graph = layouts.small_model(
        [("Conv", ["x", "w"], "y", {})], values.shape, {"w": np.ones((1,) * 4, np.float32)}
    )
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16)
    np.testing.assert_array_equal(graphs.Session(imitate_half(graph)).run(values)["y"], expected)
