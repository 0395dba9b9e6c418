"""Runs one engine for all slots, one batch after another."""

import math
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np

from pipeline.backends.tensorrt.engine import Engine
from pipeline.gpu.device import Gpu

_COMPILING_S = 0.25  # a graph that is made sooner has had its kernels from the cache
_TIMINGS = 3  # the best counts, as other workers may be using the GPU


def executor_bytes(engine: Engine, capacity: int) -> int:
    outputs = sum(map(math.prod, engine.output_shapes.values()))
    return engine.scratch_bytes + 4 * capacity * (3 * math.prod(engine.size) + outputs)


class Executor:
    """A stream, the engine's input and outputs, and a CUDA graph for each batch size.

    A full batch keeps a GPU busy by itself, and each TensorRT context takes a third of a second to
    make. So slots share this, and only their preprocessing overlaps.
    """

    def __init__(self, gpu: Gpu, engine: Engine, batch_sizes: Sequence[int]) -> None:
        self.batch_sizes, capacity, size = batch_sizes, batch_sizes[-1], engine.size
        self.stream = gpu.driver.create_stream()
        self.turn = threading.Lock()  # held while a batch is queued, which takes several calls
        self.input = gpu.empty((capacity, 3, size.height, size.width), np.float32)
        self.outputs = {
            name: gpu.empty((capacity * math.prod(shape),), np.float32)
            for name, shape in engine.output_shapes.items()
        }
        self._gpu, self.engine = gpu, engine
        self._scratch = gpu.driver.allocate(max(engine.scratch_bytes, 1))
        self._graphs: dict[int, Callable[[], None]] = {}

    def padded(self, frames: int) -> int:
        return self.batch_sizes[bisect_left(self.batch_sizes, frames)]

    def graph_for(self, frames: int) -> Callable[[], None]:
        """Returns the CUDA graph for a batch size, captured on first use. Needs `turn` held."""
        if frames not in self._graphs:
            self._graphs[frames] = self._capture(self.engine, frames, self._scratch)
        return self._graphs[frames]

    def frames_a_second(self) -> float:
        """Measures the engine's throughput with full batches."""
        capacity, best_s = self.batch_sizes[-1], math.inf
        with self.turn:
            infer = self.graph_for(capacity)
            for _ in range(_TIMINGS):
                began = time.perf_counter()
                infer()
                self._gpu.driver.wait_for_stream(self.stream)
                best_s = min(best_s, time.perf_counter() - began)
        return capacity / best_s

    def use_for_full_batches(self, engine: Engine) -> None:
        """Runs full batches on `engine`, which is another build of the same model."""
        capacity, scratch = self.batch_sizes[-1], self._scratch
        if engine.scratch_bytes > self.engine.scratch_bytes:
            scratch = self._gpu.driver.allocate(engine.scratch_bytes)
        with self.turn:
            self._graphs[capacity] = self._capture(engine, capacity, scratch)

    def _capture(self, engine: Engine, frames: int, scratch: int) -> Callable[[], None]:
        addresses = {name: array.address for name, array in self.outputs.items()}
        addresses[engine.input] = self.input.address
        began, compiles = time.monotonic(), engine.compiles_kernels
        create_stream = self._gpu.driver.create_stream
        enqueue = engine.bind(frames, addresses, scratch, self.stream, create_stream)
        graph = self._gpu.capture(self.stream, enqueue)
        if compiles or time.monotonic() - began > _COMPILING_S:
            engine.save_kernels()
        return graph
