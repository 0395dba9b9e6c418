"""What transformers and timm themselves make of pictures, as JSON. See `benchmarks.exports`.

exporter/bin/python own_libraries.py REPOSITORY PICTURE...
"""

import json
import sys

import timm
import torch
import transformers
from PIL import Image


def answers(repository: str, pictures: list[Image.Image]) -> list:
    """Each picture's class scores, or its rows of a box, a score and a class."""
    if repository.startswith("timm/"):
        model = timm.create_model(f"hf_hub:{repository}", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return [model(prepare(own)[None])[0].softmax(0).tolist() for own in pictures]
    processor = transformers.AutoImageProcessor.from_pretrained(repository)
    inputs = (processor(own, return_tensors="pt") for own in pictures)
    if "detr" not in repository:
        model = transformers.AutoModelForImageClassification.from_pretrained(repository)
        return [model(**own).logits[0].softmax(0).tolist() for own in inputs]
    model, rows = transformers.AutoModelForObjectDetection.from_pretrained(repository), []
    for picture, own in zip(pictures, inputs, strict=True):
        [found] = processor.post_process_object_detection(model(**own), 0.7, [picture.size[::-1]])
        rows.append(torch.column_stack([found[k] for k in ("boxes", "scores", "labels")]).tolist())
    return rows


if __name__ == "__main__":
    with torch.no_grad():
        pictures = [Image.open(path).convert("RGB") for path in sys.argv[2:]]
        print(json.dumps(answers(sys.argv[1], pictures)))
