"""On one core, a 1080p YUV picture to 3×608×608: the fused kernel against OpenCV.

python -m benchmarks.preprocess CLIP
"""

import ctypes
import resource
import statistics
import sys
import time
from collections.abc import Callable

import av
import cv2
import numpy as np

from pipeline.core.pictures import InputFormat, Size
from pipeline.kernels.preprocess_cpu import preprocess
from pipeline.kernels.tables import FRAME, fill_table
from pipeline.media.frames import AvPicture
from pipeline.media.layouts import Orientation

SIZE = Size(608, 608)
_CALLS, _ROUNDS = 20, 15
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's


def ways(clip: str) -> dict[str, Callable[[], np.ndarray]]:
    with av.open(clip) as container:
        frame = next(container.decode(video=0)).reformat(1920, 1080, "yuv420p")
    frame.colorspace = 6  # OpenCV knows BT.601 only
    yuv, picture = frame.to_ndarray(), AvPicture(frame, 0, Orientation(), 1)
    ready_bgr = cv2.cvtColor(yuv, cv2.COLOR_YUV2BGR_I420)
    memory, table = np.empty(picture.layout.byte_count, np.uint8), np.zeros(1, FRAME)
    picture.copy_to(memory)
    out = np.empty((3, *SIZE), np.float32)

    def fused() -> np.ndarray:
        fill_table(table, [picture.layout], InputFormat(scale=1 / 255), SIZE)
        preprocess(memory, table, 0, out)
        return out

    def chain() -> np.ndarray:
        small = cv2.resize(cv2.cvtColor(yuv, cv2.COLOR_YUV2BGR_I420), SIZE)
        scaled = cv2.cvtColor(small, cv2.COLOR_BGR2RGB).astype(np.float32) / 255
        return np.concatenate([plane[None] for plane in cv2.split(scaled)])

    def blob() -> np.ndarray:
        return cv2.dnn.blobFromImage(ready_bgr, 1 / 255, SIZE, swapRB=True)[0]

    assert np.abs(fused() - chain()).mean() < 0.01 and np.abs(blob() - chain()).max() < 0.01
    return {"fused kernel": fused, "chain of calls": chain, "blobFromImage, from BGR": blob}


def timed(calls: dict[str, Callable[[], object]]) -> dict[str, tuple[float, float]]:
    """Milliseconds and page faults for a call. They take turns, so that drift hits all alike."""
    rounds = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            call()
            faults, start = (
                resource.getrusage(resource.RUSAGE_THREAD).ru_minflt,
                time.perf_counter(),
            )
            for _ in range(_CALLS):
                call()
            seconds = time.perf_counter() - start
            faults = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - faults
            rounds[name].append((1000 * seconds / _CALLS, faults / _CALLS))
    return {name: tuple(map(statistics.median, zip(*r, strict=True))) for name, r in rounds.items()}


def main(clip: str) -> None:
    cv2.setNumThreads(1)
    # The chain's speed depends on whether the allocator gives its arrays back to the system,
    # which it decides by what the process did earlier. So both are forced.
    for about, kept_bytes in (("returned", 128 << 10), ("kept", 32 << 20)):
        for option in (_TRIM_THRESHOLD, _MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, kept_bytes)
        ctypes.CDLL(None).malloc_trim(0)
        print(f"When freed memory is {about}:")
        compare(clip)


def compare(clip: str) -> None:
    results = timed(ways(clip))
    for name, (ms, faults) in results.items():
        ratio = ms / results["fused kernel"][0]
        print(f"  {name}: {ms:.2f} ms, {ratio:.2f} × the kernel's; {faults:.0f} page faults")


if __name__ == "__main__":
    main(*sys.argv[1:])
