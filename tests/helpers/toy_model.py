"""A detector small enough to reason about, with YOLOX's layout and a batch fixed at 1.

It finds a pure red, green or blue square that fills one cell of an 8×8 grid.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pipeline.config.settings import Settings
from pipeline.session.backend import load_model

SIDE = 128
NAMES = ("red", "green", "blue")


def build():
    nodes, weights = [], []

    def constant(name, values, dtype=np.float32):
        weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def node(kind, inputs, output, **attributes):
        nodes.append(helper.make_node(kind, inputs, [output], name=output, **attributes))
        return output

    levels = []
    for stride in (8, 16, 32):
        window = {"kernel_shape": [stride] * 2, "strides": [stride] * 2}
        mean = node("AveragePool", ["images"], f"mean{stride}", **window)
        mix = [constant(f"mix{stride}", np.eye(3)[::-1, :, None, None] / 255)]  # from BGR
        rgb = node("Relu", [node("Conv", [mean, *mix], f"mixed{stride}")], f"rgb{stride}")
        box_head = [constant(f"w{stride}", np.zeros((4, 3, 1, 1)))]
        box_head.append(constant(f"b{stride}", [0.5, 0.5, 0, 0]))
        box = node("Conv", [rgb, *box_head], f"box{stride}")
        kernel = np.concatenate([np.full((1, 3), 8), 12 * np.eye(3) - 8])[:, :, None, None]
        bias = [-4 if stride == 16 else -40, -2, -2, -2]
        score_head = [constant(f"sw{stride}", kernel), constant(f"sb{stride}", bias)]
        logits = node("Conv", [rgb, *score_head], f"logits{stride}")
        scores = node("Sigmoid", [logits], f"scores{stride}")
        joined = node("Concat", [box, scores], f"level{stride}", axis=1)
        shape = constant(f"shape{stride}", [1, 8, -1], np.int64)
        levels.append(node("Reshape", [joined, shape], f"flat{stride}"))
    node("Transpose", [node("Concat", levels, "all", axis=2)], "output", perm=[0, 2, 1])
    graph = helper.make_graph(
        nodes,
        "toy",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, SIDE, SIDE])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, [1, 336, 8])],
        weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, {"names": repr(dict(enumerate(NAMES)))})
    return model


def then(model, kind, *constants, **attributes):
    """The model with one more node after its output."""
    graph = model.graph
    step = graph.node[-1].output[0] = f"step{len(graph.node)}"
    names = [f"{step}_{index}" for index in range(len(constants))]
    graph.initializer.extend(map(numpy_helper.from_array, map(np.asarray, constants), names))
    graph.node.append(
        helper.make_node(kind, [step, *names], ["output"], f"{step}_node", **attributes)
    )
    return model


def mixing_frames():
    """Right at batch 1, and adds up the frames of a larger batch."""
    return then(build(), "CumSum", np.int64(0))


def save(model, path):
    onnx.save(model, path)
    return path


def load(path, **settings):
    return load_model(Settings(model=path and str(path), **settings))


def overflowing():
    """The same results in FP32, by way of values that FP16 cannot hold."""
    model = build()
    for weights in model.graph.initializer:
        factor = {"mix16": 1e5, "sw16": 1e-5}.get(weights.name)
        if factor:
            weights.raw_data = np.float32(numpy_helper.to_array(weights) * factor).tobytes()
    return model


def blind_to_green(path, names=NAMES):
    model = build()
    [bias] = [own for own in model.graph.initializer if own.name == "sb16"]
    bias.CopyFrom(numpy_helper.from_array(np.float32([-4, -2, -40, -2]), "sb16"))
    helper.set_model_props(model, {"names": repr(dict(enumerate(names)))})
    return save(model, path)
