"""Functions that tests name as `module:function`, so that they run in worker processes."""

import ctypes
import os
import time
from pathlib import Path

import numpy as np

from pipeline import Detections
from pipeline.stages import runner


def walker(frame):
    """Somebody crosses the middle every two seconds by the wall clock, whoever is watching."""
    x = frame.width * (0.5 + 0.2 * np.cos(np.pi * frame.utc.timestamp() / 2))
    box = [x - 0.15 * frame.width, 0.2 * frame.height, x + 0.15 * frame.width, 0.8 * frame.height]
    return Detections([box], confidence=[0.9], class_id=[0])


def with_pid(frame):
    frame.data["pid"] = os.getpid()


def named_after_its_stream(frame):
    return Detections([[0, 0, 9, 9]], confidence=[0.9], class_id=[0], labels=[f"of {frame.stream}"])


def crashes(frame):
    if frame.stream == "bad":
        ctypes.string_at(0)


def hangs_once(frame):
    if frame.stream == "a" and frame.index == 5:
        time.sleep(3600)


def fails(frame):
    frame.data["share"] = 1 / (frame.index - 3)


def fails_for_bad(frame):
    frame.data["share"] = 1 / (frame.stream != "bad")


def breaks_a_stage_once(frame):
    """As a fault of the GPU would: the next batch fails outside the user's code."""
    mark = Path(os.environ["BROKEN_ONCE"])  # a busy machine may drop any one frame
    if frame.stream == "a" and frame.index >= 5 and not mark.exists():
        mark.touch()
        runner.copy_out = None
