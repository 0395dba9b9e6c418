"""The records that tell the kernels about each frame and about the model's outputs."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.core.heads import BoxHead, Columns, Selection, Shapes
from pipeline.core.pictures import RGB, Colour, InputFormat, Layout, Size
from pipeline.core.stream_settings import ClassRule

# One record serves the way into the model and the way back, so the two cannot disagree.
FRAME = np.dtype(
    [
        ("address", np.int64),  # of the picture, within the kernel's `memory`
        ("planes", np.int64, (3, 5)),  # pictures.Plane
        ("colour", np.float32, (3, 4)),  # from the planes' values to the model's channels
        ("gain", np.float32, (3,)),
        ("bias", np.float32, (3,)),
        ("pad", np.float32),
        ("cubic", np.int32),
        ("placement", np.int32, (4,)),  # pictures.Placement
        ("size", np.float32, (2,)),
    ],
    align=True,
)

# Each field is four numbers: offset, and the steps between frames, candidates and columns.
RULE = np.dtype(
    [
        ("boxes", np.int64, (4,)),
        ("scores", np.int64, (4,)),
        ("extra", np.int64, (4,)),
        ("has_objectness", np.int32),  # as the extra column
        ("has_class_ids", np.int32),  # likewise
        ("score_count", np.int32),
        ("class_count", np.int32),
        ("coding", np.int32),
        ("activation", np.int32),
        ("unit", np.float32, (2,)),  # input pixels for one unit of a box's x and y
        ("needs_nms", np.int32),
        ("iou", np.float32),
    ],
    align=True,
)

BOX_COLUMNS = 6  # x1, y1, x2, y2, score, class


@lru_cache(maxsize=1024)
def frame_record(layout: Layout, model: InputFormat, size: Size, colour: Colour = RGB) -> bytes:
    """A `FRAME` with no address, as bytes: joining those is the fastest way to fill a table."""
    record = np.zeros((), FRAME)
    conversion = (colour.from_rgb() @ np.linalg.inv(layout.colour.from_rgb()))[:3]
    record["planes"] = layout.planes
    record["colour"] = conversion[::-1] if model.channels == "bgr" else conversion
    record["gain"] = np.divide(model.scale, model.std)
    record["bias"] = -np.divide(model.mean, model.std)
    record["pad"] = model.pad
    record["cubic"] = model.resize == "cubic"
    record["placement"] = model.place(layout.size, size)
    record["size"] = layout.size
    return record.tobytes()


def fill_table(
    table: NDArray[Any], layouts: Sequence[Layout], model: InputFormat, size: Size
) -> None:
    records = b"".join([frame_record(layout, model, size) for layout in layouts])
    table.view(np.uint8)[: len(records)] = np.frombuffer(records, np.uint8)


class BoxDecoding(NamedTuple):
    """All that the box kernels need besides the outputs themselves."""

    outputs: tuple[str, str, str]  # those that hold boxes, scores and the extra column
    rule: NDArray[Any]
    cells: NDArray[np.float32]  # for each candidate: column, row and stride of its grid cell
    classes: NDArray[np.float32]  # a `ClassRule`'s table, for frames that bring none


def plan_decoding(head: BoxHead, shapes: Shapes, size: Size, selection: Selection) -> BoxDecoding:
    def steps(columns: Columns) -> tuple[int, int, int, int]:
        per_frame = math.prod(shapes[columns.output])
        if columns.transposed:
            return columns.start * head.candidates, per_frame, 1, head.candidates
        return columns.start, per_frame, per_frame // head.candidates, 1

    assert head.class_count
    extra = head.objectness or head.class_ids or head.scores
    rule = np.zeros(1, RULE)
    rule["boxes"] = steps(head.boxes)
    rule["scores"] = steps(head.scores)
    rule["extra"] = steps(extra)
    rule["has_objectness"] = head.objectness is not None
    rule["has_class_ids"] = head.class_ids is not None
    rule["score_count"] = 1 if head.class_ids else head.class_count
    rule["class_count"] = head.class_count
    rule["coding"] = head.coding
    rule["activation"] = head.activation
    rule["unit"] = size if head.normalised else (1, 1)
    rule["needs_nms"] = head.needs_nms
    rule["iou"] = selection.iou
    classes = np.array([(selection.conf, i) for i in range(-1, head.class_count)], np.float32)
    if selection.class_ids:
        classes[1:][~np.isin(classes[1:, 1], selection.class_ids), 0] = np.inf
    outputs = (head.boxes.output, head.scores.output, extra.output)
    return BoxDecoding(outputs, rule, _grid_cells(head, size), classes)


def _grid_cells(head: BoxHead, size: Size) -> NDArray[np.float32]:
    if not head.strides:
        return np.zeros((head.candidates, 3), np.float32)
    cells = [
        (column, row, stride)
        for stride in head.strides
        for row in range(size.height // stride)
        for column in range(size.width // stride)
    ]
    return np.array(cells, np.float32)


def fill_classes(
    tables: NDArray[np.float32], rules: Sequence[ClassRule | None], usual: NDArray[np.float32]
) -> None:
    """Through a memoryview, since NumPy would give up the GIL for a copy of this size."""
    content = b"".join([(rule.table if rule else usual).data for rule in rules])
    tables.data.cast("B")[: len(content)] = content
