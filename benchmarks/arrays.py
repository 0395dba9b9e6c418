"""A `Predictor`'s delay and rate, and the memory of a `Pipeline` over an endless generator.

python -m benchmarks.arrays CLIP MODEL
"""

import argparse
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

import av
import numpy as np
import psutil

from pipeline import Pipeline, Predictor

_ARRAYS = 32  # more bytes than a CPU's caches hold


def delays_ms(predict: Predictor, arrays: list[np.ndarray], seconds: float) -> list[float]:
    delays, end = [], time.perf_counter() + seconds
    for array in cycle(arrays):
        if (start := time.perf_counter()) > end:
            break
        predict(array)
        delays.append(1000 * (time.perf_counter() - start))
    return delays


def predictor(model: str, arrays: list[np.ndarray], seconds: float) -> None:
    with Predictor(model) as predict:
        for threads in (1, 4, 16):
            start = time.perf_counter()
            with ThreadPoolExecutor(threads) as pool:
                callers = [
                    pool.submit(delays_ms, predict, arrays[n:] + arrays[:n], seconds)
                    for n in range(threads)
                ]
            delays = [delay for caller in callers for delay in caller.result()]
            median, p99 = np.percentile(delays, [50, 99])
            rate = len(delays) / (time.perf_counter() - start)
            print(f"{threads} at a time: {rate:,.0f}/s, median {median:.2f} ms, p99 {p99:.2f} ms")


def generator(model: str, arrays: list[np.ndarray], count: int) -> None:
    def endless() -> Iterator[np.ndarray]:
        while True:
            yield from arrays

    with Pipeline(endless(), model, track=True) as video:
        for frame in islice(video, count):
            if frame.index + 1 in (count // 10, count // 2, count):
                memory = psutil.Process().memory_info().rss / 2**20
                print(f"Generator, after {frame.index + 1:,} frames: {memory:.1f} MiB")
    print(f"Generator: {video.stats()['fps']:,.0f} frames/s on {video.stats()['device']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip")
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--frames", type=int, default=10_000)
    arguments = parser.parse_args()
    with av.open(arguments.clip) as container:
        arrays = [f.to_ndarray(format="bgr24") for f in islice(container.decode(video=0), _ARRAYS)]
    print(f"Arrays of {arrays[0].shape}")
    predictor(arguments.model, arrays, arguments.seconds)
    generator(arguments.model, arrays, arguments.frames)


if __name__ == "__main__":
    main()
