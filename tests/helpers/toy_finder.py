"""A stand-in for OWL-ViT in the cache. It knows the squares of `media.scene` by their colours."""

import numpy as np

from pipeline.models import owlvit
from pipeline.models.graph_builder import GraphBuilder, tensor
from pipeline.runtime.cache import Entry

COLOURS = {"red": [4, 0, 0], "green": [0, 4, 0], "blue": [0, 0, 4], "<warm>": [1, 0, 0]}


def install(monkeypatch, folder):
    monkeypatch.setenv("PIPELINE_CACHE", str(folder))
    net = GraphBuilder("toy", {}, 3, 1)
    x = net.op("AveragePool", "picture", kernel_shape=[32, 32], strides=[32, 32])
    x = net.op("Transpose", net.reshape(x, 0, 3, -1), perm=[0, 2, 1])
    rows, columns = np.divmod(np.arange(576), 24)
    squares = np.column_stack(
        [(columns // 3 + 0.5) / 8, (rows // 4 + 0.5) / 6, [[1 / 8, 1 / 6]] * 576]
    )
    boxes = net.op(
        "Add", net.op("MatMul", x, net.constant(np.zeros((3, 4)))), net.constant(squares)
    )
    vectors = net.op("MatMul", x, net.constant(np.eye(3, 513)))
    outputs = {
        "vectors": ("Identity", vectors, 576, 513),
        "pred_boxes": ("Identity", boxes, 576, 4),
    }
    graph = net.model(tensor("picture", 3, 768, 768), outputs)
    Entry("model", *owlvit._KEY).write(graph.SerializeToString())
    for phrase, direction in COLOURS.items():
        Entry("phrase", *owlvit._KEY, phrase).write(np.float32(direction + [0] * 510).tobytes())
