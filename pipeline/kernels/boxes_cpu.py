"""Box decoding, thresholding and per-class NMS on the CPU."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from pipeline.core.protocols import NOT_FINITE, UNKNOWN_CLASS
from pipeline.kernels import formulas
from pipeline.kernels.formulas import REJECTED
from pipeline.kernels.jit import cached_njit
from pipeline.kernels.tables import BOX_COLUMNS

_read_candidate = njit(inline="always")(formulas.read_candidate)
_suppresses = njit(inline="always")(formulas.suppresses)
_emit = njit(inline="always")(formulas.emit)

Floats = NDArray[np.float32]


@cached_njit(nogil=True, error_model="numpy")
def find_boxes(
    boxes: Floats,
    scores: Floats,
    extra: Floats,
    rules: NDArray[Any],
    cells: Floats,
    class_tables: Floats,
    table: NDArray[Any],
    frame: int,
    rows: Floats,
) -> int:
    """Write one frame's boxes to `rows`, best first, and return their count."""
    rule, classes = rules[0], class_tables[frame]
    candidates = np.empty((len(cells), BOX_COLUMNS), np.float32)
    passed = 0
    for index in range(len(cells)):
        x1, y1, x2, y2, score, class_id, finite = _read_candidate(
            boxes, scores, extra, rule, cells[index], frame, index
        )
        if not finite:
            return NOT_FINITE
        if score >= classes[class_id + 1, 0]:
            if class_id < 0:
                return UNKNOWN_CLASS
            row = candidates[passed]
            row[0], row[1], row[2], row[3], row[4], row[5] = x1, y1, x2, y2, score, class_id
            passed += 1

    count = 0
    while count <= len(rows):
        # Of equal scores the first wins, as on the GPU.
        best, best_score = -1, REJECTED
        for index in range(passed):
            if candidates[index, 4] > best_score:
                best, best_score = index, candidates[index, 4]
        if best < 0:
            break
        kept = candidates[best]
        count = _emit(kept, table[frame], classes, rows, count)
        kept[4] = REJECTED
        for index in range(passed):
            if candidates[index, 4] != REJECTED and _suppresses(
                kept, candidates[index], rule, classes
            ):
                candidates[index, 4] = REJECTED
    return count
