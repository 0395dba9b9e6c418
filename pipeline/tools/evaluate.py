"""COCO average precision of the pipeline as it is deployed."""

import json
import logging
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from pipeline.core.results import Frame
from pipeline.errors import InputError, install_command, reason

log = logging.getLogger(__name__)

_METRICS = ("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large")


class _Image(msgspec.Struct):
    """An entry of COCO's `images`."""

    id: int
    file_name: str


class _Category(msgspec.Struct):
    """An entry of COCO's `categories`."""

    id: int
    name: str


class _Box(msgspec.Struct):
    """An entry of COCO's `annotations`."""

    image_id: int
    category_id: int
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: int = 0


class _Annotations(msgspec.Struct):
    """A COCO file, as far as boxes need it."""

    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Box]


class Evaluation:
    """Scores a run's frames against COCO annotations."""

    def __init__(self, path: str) -> None:
        if find_spec("faster_coco_eval") is None:
            raise InputError(f"pipeline eval needs an extra: {install_command('eval')}")
        try:
            self._truth = msgspec.convert(json.loads(Path(path).read_bytes()), _Annotations)
        except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
            raise InputError(f"Cannot read {path} as COCO annotations: {reason(error)}.") from None
        self._path = path

    def prepare(self, files: Sequence[str], labels: Sequence[str]) -> None:
        """Match images by their files' names, and classes by theirs."""
        images = {Path(image.file_name).name: image.id for image in self._truth.images}
        self._image_ids = {f: images[Path(f).name] for f in files if Path(f).name in images}
        if not self._image_ids:
            raise InputError(f"{self._path} labels none of these images. Check both paths.")
        if len(images) < len(self._truth.images) or len(set(self._image_ids.values())) < len(
            self._image_ids
        ):
            raise InputError("Images are matched by file name, and two have the same. Rename them.")
        if len(self._image_ids) < max(len(files), len(images)):
            counts = (len(self._image_ids), len(files), len(images))
            log.warning("Scoring %d images, of %d given and %d labelled.", *counts)
        self._category_ids = self._match_classes(labels)

    def score(self, frames: Iterable[Frame]) -> dict[str, float | None]:
        from faster_coco_eval import COCO, COCOeval_faster

        found = [box for frame in frames for box in self._boxes(frame)]
        if not found:
            return dict.fromkeys(_METRICS, 0.0)
        truth = msgspec.to_builtins(self._truth)
        for number, box in enumerate(truth["annotations"], start=1):
            box.update(
                id=number,
                bbox=list(box["bbox"]),
                area=box["area"] or box["bbox"][2] * box["bbox"][3],
            )
        labelled = COCO(truth)
        evaluation = COCOeval_faster(labelled, labelled.loadRes(found), "bbox")
        evaluation.params.imgIds = sorted(self._image_ids.values())
        evaluation.run()
        # It gives -1 where there is no object of a size.
        values = [round(float(value), 4) if value >= 0 else None for value in evaluation.stats]
        return dict(zip(_METRICS, values, strict=False))

    def _match_classes(self, labels: Sequence[str]) -> dict[int, int]:
        by_name = {category.name.casefold(): category.id for category in self._truth.categories}
        ids = {
            i: by_name[name.casefold()]
            for i, name in enumerate(labels)
            if name.casefold() in by_name
        }
        if not ids:
            raise InputError(f"No class of the model is named in {self._path}. Give --labels.")
        if unknown := sorted(by_name.keys() - {name.casefold() for name in labels}):
            log.warning("The model has no class for %s; they score 0.", ", ".join(unknown[:10]))
        return ids

    def _boxes(self, frame: Frame) -> list[dict[str, Any]]:
        found = frame.detections
        rows = zip(
            found.xyxy.tolist(), found.confidence.tolist(), found.class_id.tolist(), strict=True
        )
        return [
            {
                "image_id": self._image_ids[frame.file],
                "category_id": self._category_ids[class_id],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "score": score,
            }
            for (x1, y1, x2, y2), score, class_id in rows
            if frame.file in self._image_ids and class_id in self._category_ids
        ]
