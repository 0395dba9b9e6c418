"""Box decoding, thresholding and per-class NMS on the GPU, so that only results come back."""

import math
from typing import Any

from numba import cuda, from_dtype, types

from pipeline.core.protocols import NOT_FINITE, UNKNOWN_CLASS
from pipeline.kernels import formulas
from pipeline.kernels.formulas import REJECTED
from pipeline.kernels.launches import THREADS
from pipeline.kernels.tables import FRAME, RULE

_device_function = cuda.jit(device=True, inline="always")
_read_candidate = _device_function(formulas.read_candidate)
_suppresses = _device_function(formulas.suppresses)
_emit = _device_function(formulas.emit)


_FLAT, _ROWS, _RULES = types.float32[::1], types.float32[:, :, ::1], from_dtype(RULE)[::1]
DECODE_SIGNATURE = (_FLAT, _FLAT, _FLAT, _RULES, types.float32[:, ::1], _ROWS, _ROWS)
SELECT_SIGNATURE = (
    _ROWS,
    types.int32[:, ::1],
    _RULES,
    _ROWS,
    from_dtype(FRAME)[::1],
    _ROWS,
    types.int32[::1],
)


def decode_kernel(
    boxes: Any, scores: Any, extra: Any, rules: Any, cells: Any, classes: Any, candidates: Any
) -> None:
    """A thread for each candidate."""
    index, frame = cuda.grid(2)
    if index >= cells.shape[0]:
        return
    rule = rules[0]
    x1, y1, x2, y2, score, class_id, finite = _read_candidate(
        boxes, scores, extra, rule, cells[index], frame, index
    )
    row = candidates[frame, index]
    if not finite:
        row[4] = math.nan
    elif score >= classes[frame, class_id + 1, 0]:
        row[0], row[1], row[2], row[3], row[4], row[5] = x1, y1, x2, y2, score, class_id
    else:
        row[4] = REJECTED


def select_kernel(
    candidates: Any, passed: Any, rules: Any, classes: Any, table: Any, rows: Any, counts: Any
) -> None:
    """A block for each frame: keep the best candidate, reject its twins, and repeat."""
    frame, thread = cuda.blockIdx.x, cuda.threadIdx.x
    own, own_classes = candidates[frame], classes[frame]
    best_scores = cuda.shared.array(THREADS, types.float32)
    best_indices = cuda.shared.array(THREADS, types.int32)
    count = cuda.shared.array(1, types.int32)
    if thread == 0:
        count[0] = 0
    cuda.syncthreads()

    # Each thread lists the survivors of its own stripe, and alone reads or rejects them later.
    end = thread
    for index in range(thread, own.shape[0], THREADS):
        if math.isnan(own[index, 4]):
            count[0] = NOT_FINITE
        elif own[index, 4] != REJECTED:
            if own[index, 5] < 0:
                count[0] = UNKNOWN_CLASS
            passed[frame, end] = index
            end += THREADS
    cuda.syncthreads()

    kept = -1
    while 0 <= count[0] <= rows.shape[1]:
        best, best_score = -1, REJECTED
        for place in range(thread, end, THREADS):
            index = passed[frame, place]
            if own[index, 4] == REJECTED:
                continue
            if kept >= 0 and (
                index == kept or _suppresses(own[kept], own[index], rules[0], own_classes)
            ):
                own[index, 4] = REJECTED
            elif own[index, 4] > best_score:
                best, best_score = index, own[index, 4]
        best_scores[thread], best_indices[thread] = best_score, best
        cuda.syncthreads()

        span = THREADS // 2
        while span:
            if thread < span:
                score, rival = best_scores[thread + span], best_indices[thread + span]
                # Ties go to the lower index, so that results never depend on timing.
                tied = score == best_scores[thread] and rival < best_indices[thread]
                if score > best_scores[thread] or tied:
                    best_scores[thread], best_indices[thread] = score, rival
            cuda.syncthreads()
            span //= 2

        kept = best_indices[0]
        if kept < 0:
            break
        if thread == 0:
            count[0] = _emit(own[kept], table[frame], own_classes, rows[frame], count[0])
        cuda.syncthreads()

    if thread == 0:
        counts[frame] = count[0]


KERNELS = {"decode": (decode_kernel, DECODE_SIGNATURE), "select": (select_kernel, SELECT_SIGNATURE)}
