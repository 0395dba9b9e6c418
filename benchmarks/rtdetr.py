"""RT-DETR-R50 with random weights, as a heavy model for the other benchmarks. It needs PyTorch.

python -m benchmarks.rtdetr OUT.onnx
"""

import sys

import torch
from transformers import RTDetrConfig, RTDetrForObjectDetection


class Outputs(torch.nn.Module):
    """Only the two that are read."""

    def __init__(self) -> None:
        super().__init__()
        self.model = RTDetrForObjectDetection(RTDetrConfig(num_labels=80))

    def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        found = self.model(pixel_values)
        return found.logits, found.pred_boxes


if __name__ == "__main__":
    torch.manual_seed(0)
    names = ["pixel_values", "logits", "pred_boxes"]
    torch.onnx.export(
        Outputs().eval(),
        (torch.rand(2, 3, 640, 640),),
        sys.argv[1],
        input_names=names[:1],
        output_names=names[1:],
        dynamic_axes={name: {0: "batch"} for name in names},
        opset_version=17,
        dynamo=False,
    )
