"""Tracks in the MOTChallenge format."""

import numpy as np

from pipeline.core.results import Frame

_ROW = b"%d,%d,%.2f,%.2f,%.2f,%.2f,%.4f,-1,-1,-1\n"


def mot_rows(frame: Frame) -> bytes:
    found = frame.detections
    assert found.tracker_id is not None
    corners = found.xyxy.astype(float)
    numbers = np.full(len(found), frame.index + 1)
    sides = corners[:, 2:] - corners[:, :2]
    columns = (numbers, found.tracker_id, corners[:, :2], sides, found.confidence)
    rows = np.column_stack(columns)[found.tracker_id > 0]
    return _ROW * len(rows) % tuple(rows.ravel().tolist())
