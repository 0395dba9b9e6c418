"""Other families' exports, made by adding nodes before and after a YOLOX model.

Each gives the same detections as the model inside it, in another family's conventions.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
KEPT = 100


class Wrapped:
    def __init__(self, path, mean=0, std=1, scale=255):
        self.model = onnx.load(path)
        self.graph = graph = self.model.graph
        del graph.value_info[:], self.model.metadata_props[:]
        self.side = graph.input[0].type.tensor_type.shape.dim[2].dim_value
        _, self.rows, columns = (d.dim_value for d in graph.output[0].type.tensor_type.shape.dim)
        self.classes = columns - 5
        body, inner, raw = list(graph.node), graph.input[0].name, graph.output[0].name
        del graph.node[:], graph.output[:]
        self.added = 0
        graph.input[0].name = "pixel_values"
        spread = self.op("Mul", "pixel_values", np.float32(std).reshape(-1, 1, 1) * scale)
        rgb = self.op("Add", spread, np.float32(mean).reshape(-1, 1, 1) * scale)
        order = [2, 1, 0] if scale == 255 else [0, 1, 2]
        graph.node.append(helper.make_node("Gather", [rgb, self.constant(order)], [inner], axis=1))
        graph.node.extend(body)

        grids = [np.mgrid[: self.side // s, : self.side // s][::-1] for s in (8, 16, 32)]
        cells = np.float32(np.concatenate([grid.reshape(2, -1).T for grid in grids]))
        strides = np.float32(np.repeat([8, 16, 32], [grid[0].size for grid in grids])[:, None])
        self.centres = self.op("Mul", self.op("Add", self.columns(raw, 0, 2), cells), strides)
        self.sides = self.op("Mul", self.op("Exp", self.columns(raw, 2, 4)), strides)
        self.boxes = self.join(self.centres, self.sides)
        half = self.op("Mul", self.sides, np.float32(0.5))
        self.corners = self.join(
            self.op("Sub", self.centres, half), self.op("Add", self.centres, half)
        )
        self.objectness, self.shares = self.columns(raw, 4, 5), self.columns(raw, 5, columns)
        self.scores = self.op("Mul", self.objectness, self.shares)

    def constant(self, value):
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def op(self, kind, *inputs, outputs=1, **attributes):
        self.added += 1
        names = [f"added{self.added}_{index}" for index in range(outputs)]
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.graph.node.append(helper.make_node(kind, inputs, names, names[0], **attributes))
        return names[-1]

    def columns(self, x, start, end):
        return self.op("Slice", x, [start], [end], [2])

    def join(self, *parts):
        return self.op("Concat", *parts, axis=2)

    def fractions(self, x):
        return self.op(
            "Clip", self.op("Div", x, np.float32(self.side)), np.float32(1e-6), np.float32(1)
        )

    def best(self, x, width):
        """The rows of `x` for the best candidates."""
        order = self.op(
            "TopK", self.op("ReduceMax", self.scores, axes=[2]), [KEPT], axis=1, outputs=2
        )
        return self.op("GatherElements", x, self.op("Expand", order, [1, 1, width]), axis=1)

    def best_score_and_class(self):
        scores = self.best(self.scores, self.classes)
        return self.op("ReduceMax", scores, axes=[2]), self.op("ArgMax", scores, axis=2)

    def add_input(self, name, shape):
        self.graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, shape))
        return self.op("Cast", name, to=TensorProto.FLOAT)

    def finish(self, **outputs):
        for name, source in outputs.items():
            self.graph.node.append(helper.make_node("Identity", [source], [name]))
            kind = TensorProto.INT64 if name == "labels" else TensorProto.FLOAT
            self.graph.output.append(helper.make_tensor_value_info(name, kind, None))
        return self.model


def yolov4(path):
    m = Wrapped(path)
    corners = m.op("Div", m.corners, np.float32(m.side))
    return m.finish(boxes=m.op("Reshape", corners, [1, -1, 1, 4]), confs=m.scores)


def yolov5(path):
    m = Wrapped(path)
    rows = m.join(m.boxes, m.objectness, m.shares)
    unused_anchors = m.op("Mul", rows, np.float32(0))
    return m.finish(output0=m.op("Concat", unused_anchors, rows, unused_anchors, axis=1))


def yolov6(path):
    m = Wrapped(path)
    ones = m.op("Add", m.op("Mul", m.objectness, np.float32(0)), np.float32(1))
    return m.finish(outputs=m.join(m.boxes, ones, m.scores))


def yolov8(path):
    m = Wrapped(path)
    return m.finish(output0=m.op("Transpose", m.join(m.boxes, m.scores), perm=[0, 2, 1]))


def decoded_yolox(path):
    m = Wrapped(path, scale=1)
    return m.finish(decoded=m.join(m.boxes, m.objectness, m.shares))


def end2end(path):
    m = Wrapped(path)
    score, class_id = m.best_score_and_class()
    as_float = m.op("Cast", class_id, to=TensorProto.FLOAT)
    return m.finish(output0=m.join(m.best(m.corners, 4), score, as_float))


def detr(path):
    m = Wrapped(path, *IMAGENET)
    mask = m.op("ReduceMin", m.add_input("pixel_mask", [1, m.side, m.side]), axes=[1, 2])
    scores = m.op("Mul", m.best(m.scores, m.classes), mask)
    # Only the best class keeps its share, so that the shares of a row add up to 1.
    scores = m.op("Mul", scores, m.op("Hardmax", scores, axis=2))
    no_object = m.op("Sub", np.float32(1), m.op("ReduceMax", scores, axes=[2]))
    logits = m.op("Log", m.op("Add", m.join(scores, no_object), np.float32(1e-9)))
    return m.finish(logits=logits, pred_boxes=m.op("Div", m.best(m.boxes, 4), np.float32(m.side)))


def rtdetr_logits(path):
    m = Wrapped(path)
    scores = m.op("Add", m.best(m.scores, m.classes), np.float32(1e-9))
    logits = m.op("Log", m.op("Div", scores, m.op("Sub", np.float32(1), scores)))
    return m.finish(logits=logits, pred_boxes=m.op("Div", m.best(m.boxes, 4), np.float32(m.side)))


def rtdetr_target_sizes(path):
    m = Wrapped(path)
    sizes = m.op("Reshape", m.add_input("orig_target_sizes", [1, 2]), [1, 1, 2])
    boxes = m.op("Mul", m.op("Div", m.best(m.corners, 4), np.float32(m.side)), m.join(sizes, sizes))
    score, class_id = (m.op("Reshape", x, [1, KEPT]) for x in m.best_score_and_class())
    return m.finish(labels=class_id, boxes=boxes, scores=score)


def rtdetr_table(path):
    m = Wrapped(path)
    return m.finish(output0=m.best(m.join(m.fractions(m.boxes), m.scores), 4 + m.classes))


# The family that each must be taken for, its fit, and whether NMS is applied.
LAYOUTS = {
    yolov4: ("yolov4", "stretch", True),
    yolov5: ("yolov5", "letterbox", True),
    yolov6: ("yolov5", "letterbox", True),
    yolov8: ("yolov8", "letterbox", True),
    end2end: ("end2end", "letterbox", False),
    detr: ("detr", "stretch", False),
    rtdetr_logits: ("rtdetr", "stretch", False),
    rtdetr_target_sizes: ("rtdetr", "stretch", False),
    rtdetr_table: ("rtdetr", "stretch", False),
}


def small_model(nodes, input_shape, weights, outputs=("y",), kind=TensorProto.FLOAT):
    """`nodes` are (operator, inputs, output, attributes); the input is called x."""
    graph = helper.make_graph(
        [helper.make_node(op, inputs, [name], name, **more) for op, inputs, name, more in nodes],
        "small",
        [helper.make_tensor_value_info("x", kind, input_shape)],
        [helper.make_tensor_value_info(name, kind, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(values), name) for name, values in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def colour_classifier():
    """Its classes are red, green and blue."""
    nodes = [
        ("Conv", ["x", "identity"], "copy", {}),
        ("GlobalAveragePool", ["copy"], "mean", {}),
        ("Reshape", ["mean", "shape"], "y", {}),
    ]
    weights = {"identity": np.eye(3, dtype=np.float32)[..., None, None], "shape": [1, 3]}
    return small_model(nodes, [1, 3, "height", "width"], weights)


def red_is_near():
    """Its inverse depth is the red channel in 0..1, less a tenth, and never below 0."""
    nodes = [
        ("Conv", ["x", "red", "bias"], "level", {}),
        ("Relu", ["level"], "inverse", {}),
        ("Squeeze", ["inverse", "axis"], "y", {}),
    ]
    red = np.float32([0.229, 0, 0]).reshape(1, 3, 1, 1)
    return small_model(
        nodes, ["n", 3, 384, 1120], {"red": red, "bias": np.float32([0.385]), "axis": [1]}
    )
