"""The files of a data set beside its pictures, in the YOLO or the COCO layout."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import yaml

from pipeline.outputs.csv import encode_table
from pipeline.tools.dataset.doubts import KINDS, Candidate

IMAGES = "images"

Picked = Mapping[str, Candidate]  # by the name of the picture's file
Files = Iterator[tuple[str, bytes]]


def label_files(layout: str, picked: Picked, labels: Sequence[str], model: str) -> Files:
    """Yields each file's path in the data set, and its content."""
    about = f"Model-labelled by {model}. No person has checked these boxes."
    if all(name.isdecimal() for name in labels):  # a model that does not say how many it has
        found = (own.frame.detections.class_id.max(initial=0) for own in picked.values())
        labels = labels[: 1 + max(found, default=0)] if len(labels) > 1000 else labels
    yield from (_yolo if layout == "yolo" else _coco)(picked, labels, about)
    rows: list[Sequence[object]] = [("file", "source", "frame", "time", *KINDS, "labelled_by")]
    for name, own in picked.items():
        frame, counts = own.frame, Counter(doubt.kind for doubt in own.doubts)
        time, index = (None, own.page) if frame.file else (round(frame.time, 3), frame.index)
        source = frame.file or frame.stream
        rows.append((name, source, index, time, *(counts[kind] for kind in KINDS), model))
    yield "frames.csv", encode_table(rows)


def _yolo(picked: Picked, labels: Sequence[str], about: str) -> Files:
    for name, own in picked.items():
        found, size = own.frame.detections, (own.frame.width, own.frame.height)
        starts, ends = np.hsplit(found.xyxy / np.tile(size, 2), 2)
        boxes = zip(found.class_id, np.hstack([(starts + ends) / 2, ends - starts]), strict=True)
        lines = (
            f"{i} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n" for i, (x, y, width, height) in boxes
        )
        yield f"labels/{Path(name).stem}.txt", "".join(lines).encode()
    content = {"description": about, "train": IMAGES, "val": IMAGES, "nc": len(labels)}
    text = yaml.safe_dump(content | {"names": list(labels)}, sort_keys=False, allow_unicode=True)
    yield "data.yaml", text.encode()


def _coco(picked: Picked, labels: Sequence[str], about: str) -> Files:
    images, annotations = [], list[dict[str, object]]()
    for image_id, (name, own) in enumerate(picked.items(), start=1):
        frame, found = own.frame, own.frame.detections
        images.append(
            {"id": image_id, "file_name": name, "width": frame.width, "height": frame.height}
        )
        for (x1, y1, x2, y2), score, class_id in zip(
            found.xyxy.tolist(), found.confidence.tolist(), found.class_id.tolist(), strict=True
        ):
            box = [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)]
            annotations.append(
                {"id": len(annotations) + 1, "image_id": image_id, "category_id": class_id + 1}
                | {"bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0}
                | {"score": round(score, 4)}
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(labels, start=1)]
    content = {"info": {"description": about}, "licenses": [], "categories": categories}
    yield (
        "annotations.json",
        json.dumps(content | {"images": images, "annotations": annotations}).encode(),
    )
