"""One batch on the GPU: its stream, its buffers and its CUDA graphs."""

import math
import time
import warnings
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import cuda
from numpy.typing import NDArray

from pipeline.backends.model_io import ModelIo
from pipeline.backends.tensorrt.engine import Engine
from pipeline.core.protocols import Results
from pipeline.core.stream_settings import ClassRule
from pipeline.gpu import queueing
from pipeline.gpu.device import DeviceArray, Gpu
from pipeline.kernels.boxes_cuda import find_boxes
from pipeline.kernels.preprocess_cuda import preprocess
from pipeline.kernels.tables import BOX_COLUMNS, FRAME, BoxDecoding, fill_classes, fill_table
from pipeline.models.graphs import Outputs

_WHOLE_ADDRESS_SPACE = 0


class _Steps(NamedTuple):
    """The three CUDA graphs of one batch size."""

    preprocess: Callable[[], None]
    infer: Callable[[], None]
    postprocess: Callable[[], None]


def slot_bytes(engine: Engine, capacity: int) -> int:
    """About how much GPU memory a slot takes."""
    outputs = sum(map(math.prod, engine.output_shapes.values()))
    return engine.scratch_bytes + 4 * capacity * (3 * math.prod(engine.size) + 2 * outputs)


class GpuSlot:
    """A batch is padded to the next of `batch_sizes`, each of which has its own graphs."""

    def __init__(self, gpu: Gpu, engine: Engine, batch_sizes: Sequence[int], io: ModelIo) -> None:
        self.capacity = capacity = batch_sizes[-1]
        self.io = io
        self._gpu, self._driver = gpu, gpu.driver
        self._batch_sizes = batch_sizes
        self._count = 0
        self._rules: list[ClassRule | None] = []
        self._stream = gpu.driver.create_stream()
        self._numba_stream = cuda.external_stream(self._stream)
        self._finished = gpu.driver.create_event()
        self._table = gpu.pinned_zeros((capacity,), FRAME)
        self._device_table = gpu.copy_of(self._table)
        self._input = gpu.empty((capacity, 3, io.size.height, io.size.width), np.float32)
        self._outputs = outputs = {
            name: gpu.empty((capacity * math.prod(shape),), np.float32)
            for name, shape in io.shapes.items()
        }
        # What comes back to the host: boxes and their counts, or else the outputs themselves.
        self._returned: dict[str, tuple[NDArray[Any], DeviceArray]] = {}
        self._decoding = decoding = io.decoding()
        self._find_boxes = self._plan_boxes(decoding) if decoding else None
        if decoding is None:
            for name, shape in io.shapes.items():
                host = gpu.pinned_zeros((capacity, *shape), np.float32)
                self._returned[name] = host, outputs[name]

        addresses = {name: array.address for name, array in outputs.items()}
        addresses[engine.input] = self._input.address
        scratch = gpu.driver.allocate(max(engine.scratch_bytes, 1))
        capture = partial(gpu.capture, self._stream)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*Grid size")  # small batches are meant
            self._steps = [
                _Steps(
                    capture(partial(self._enqueue_preprocess, frames)),
                    capture(engine.bind(frames, addresses, scratch, self._stream)),
                    capture(partial(self._enqueue_postprocess, frames)),
                )
                for frames in batch_sizes
            ]
        self._current = self._steps[0]
        self._marks: list[int] = []

    def load(self, regions: Sequence[Any]) -> None:
        self._count = count = len(regions)
        self._rules = [region.rule for region in regions]
        if self._decoding:
            fill_classes(self._classes, self._rules, self._decoding.classes)
        self._current = self._steps[bisect_left(self._batch_sizes, count)]
        fill_table(self._table, [r.layout for r in regions], self.io.takes, self.io.size)
        self._table["address"][:count] = [region.buffer.address for region in regions]
        # The padding frames must read nothing: their old addresses may have been freed.
        self._table["placement"][count:] = 0
        self._gpu.wait_for_pictures(self._stream)
        self._mark(0)
        self._current.preprocess()
        self._mark(1)

    def run(self) -> None:
        self._mark(2)
        self._current.infer()
        self._mark(3)
        self._current.postprocess()
        self._mark(4)

    def wait(self) -> None:
        if not queueing.is_idle(self._stream):
            self._driver.record(self._finished, self._stream)
            self._driver.wait_for_event(self._finished)

    def results(self) -> Results:
        returned = {name: host[: self._count] for name, (host, _) in self._returned.items()}
        if self._find_boxes:
            return Results(returned["rows"], returned["counts"])
        return self.io.read_tensors(returned, self._table, self._rules)

    def time_device(self) -> None:
        self._marks = self._marks or [self._driver.create_event() for _ in range(6)]
        self._mark(-1)
        self.wait()
        self._origin_s = time.monotonic()

    def device_spans(self) -> Sequence[tuple[float, float]]:
        *marks, origin = self._marks
        a, b, c, d, e = (self._origin_s + self._driver.seconds_between(origin, m) for m in marks)
        return (a, b), (c, d), (d, e)

    def tensors(self) -> tuple[NDArray[np.float32], Outputs]:
        def fetch(array: DeviceArray, shape: tuple[int, ...]) -> NDArray[np.float32]:
            host = np.empty((self._count, *shape), np.float32)
            self._gpu.fetch(host, array.address)
            return host

        outputs = {n: fetch(self._outputs[n], shape) for n, shape in self.io.shapes.items()}
        return fetch(self._input, self._input.view.shape[1:]), outputs

    def _mark(self, index: int) -> None:
        if self._marks:
            self._driver.record(self._marks[index], self._stream)

    def _plan_boxes(self, decoding: BoxDecoding) -> Callable[[int, Any], None]:
        gpu, (names, rule, cells, classes) = self._gpu, decoding
        cap, each_candidate = self.io.selection.max_detections, (self.capacity, len(cells))
        rows = gpu.pinned_zeros((self.capacity, cap, BOX_COLUMNS), np.float32)
        counts = gpu.pinned_zeros((self.capacity,), np.int32)
        self._classes = gpu.pinned_zeros((self.capacity, *classes.shape), np.float32)
        self._classes[:] = classes
        self._device_classes = gpu.copy_of(self._classes)
        self._returned = {
            "rows": (rows, gpu.copy_of(rows)),
            "counts": (counts, gpu.copy_of(counts)),
        }
        return partial(
            find_boxes,
            tuple(self._outputs[name].view for name in names),
            (gpu.copy_of(rule).view, gpu.copy_of(cells).view, self._device_classes.view),
            (
                gpu.empty((*each_candidate, BOX_COLUMNS), np.float32).view,
                gpu.empty(each_candidate, np.int32).view,
            ),
            self._device_table.view,
            *(array.view for _, array in self._returned.values()),
        )

    def _enqueue_preprocess(self, frames: int) -> None:
        table = self._device_table
        self._driver.upload(table.address, self._table[:frames].view(np.uint8), self._stream)
        preprocess(_WHOLE_ADDRESS_SPACE, table.view, self._input.view, frames, self._numba_stream)

    def _enqueue_postprocess(self, frames: int) -> None:
        if self._find_boxes:
            classes = self._classes[:frames].reshape(-1).view(np.uint8)
            self._driver.upload(self._device_classes.address, classes, self._stream)
            self._find_boxes(frames, self._numba_stream)
        for host, array in self._returned.values():
            self._driver.download(host[:frames], array.address, self._stream)
