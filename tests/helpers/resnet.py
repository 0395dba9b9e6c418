"""timm's ResNet-18 as ONNX, from its real weights on Hugging Face."""

import numpy as np
from onnx import TensorProto, helper
from safetensors.numpy import load_file

from pipeline.models.detr_graph import _Builder
from pipeline.models.fetch import hub_file

REPOSITORY = "timm/resnet18.a1_in1k"


def build():
    net = _Builder("resnet", load_file(hub_file(REPOSITORY, "model.safetensors")), 0, 0)
    x = net.op("Relu", net.conv("x", "conv1", "bn1", stride=2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, block in np.ndindex(4, 2):
        name, stride = f"layer{stage + 1}.{block}", 2 if stage and not block else 1
        y = net.op("Relu", net.conv(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = net.conv(y, f"{name}.conv2", f"{name}.bn2")
        if stride == 2:
            x = net.conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = net.op("Relu", net.op("Add", x, y))
    logits = net.linear(net.reshape(net.op("GlobalAveragePool", x), 1, -1), "fc")
    net.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, 224, 224]))
    net.graph.output.append(helper.make_tensor_value_info(logits, TensorProto.FLOAT, [1, 1000]))
    return helper.make_model(net.graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
