"""Memory, streams and events from PyCUDA."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pycuda.driver as cuda
from numpy.typing import NDArray

from pipeline.core.pictures import Bytes
from pipeline.errors import RunError, reason
from pipeline.gpu.driver import DEFAULT_STREAM, OUT_OF_MEMORY_ADVICE

_NON_BLOCKING = 1


@contextmanager
def _as_run_error() -> Iterator[None]:
    try:
        yield
    except cuda.Error as error:
        advice = f" {OUT_OF_MEMORY_ADVICE}" if isinstance(error, cuda.MemoryError) else ""
        raise RunError(f"CUDA reported: {reason(error)}.{advice}") from error


class PyCudaDriver:
    """The `Driver` that is used where PyCUDA is installed."""

    name = "pycuda"

    @_as_run_error()
    def __init__(self, index: int) -> None:
        cuda.init()
        self._context = cuda.Device(index).retain_primary_context()
        # PyCUDA frees an object with its last reference, and only in a thread that has the
        # context. So no reference leaves this class.
        self._device: dict[int, Any] = {}
        self._pinned: dict[int, Any] = {}
        self._streams: dict[int, Any] = {DEFAULT_STREAM: None}
        self._events: dict[int, Any] = {}

    def push_context(self) -> None:
        self._context.push()

    def pop_context(self) -> None:
        cuda.Context.pop()

    @_as_run_error()
    def allocate(self, byte_count: int) -> int:
        memory = cuda.mem_alloc(byte_count)
        self._device[int(memory)] = memory
        return int(memory)

    def free(self, address: int) -> None:
        self._device.pop(address).free()

    @_as_run_error()
    def allocate_pinned(self, byte_count: int) -> Bytes:
        memory: Bytes = cuda.pagelocked_empty(byte_count, np.uint8)
        self._pinned[memory.ctypes.data] = memory.base
        return memory

    def free_pinned(self, memory: Bytes) -> None:
        self._pinned.pop(memory.ctypes.data).free()

    def create_stream(self) -> int:
        stream = cuda.Stream(_NON_BLOCKING)
        self._streams[stream.handle] = stream
        return int(stream.handle)

    def create_event(self) -> int:
        event = cuda.Event(cuda.event_flags.BLOCKING_SYNC)
        self._events[id(event)] = event
        return id(event)

    def record(self, event: int, stream: int) -> None:
        self._events[event].record(self._streams[stream])

    def make_stream_wait(self, stream: int, event: int) -> None:
        self._streams[stream].wait_for_event(self._events[event])

    @_as_run_error()
    def has_happened(self, event: int) -> bool:
        return bool(self._events[event].query())

    @_as_run_error()
    def wait_for_event(self, event: int) -> None:
        self._events[event].synchronize()

    @_as_run_error()
    def wait_for_stream(self, stream: int) -> None:
        self._streams[stream].synchronize()

    @_as_run_error()
    def seconds_between(self, earlier: int, later: int) -> float:
        return float(self._events[later].time_since(self._events[earlier])) / 1000

    def upload(self, address: int, host: NDArray[Any], stream: int) -> None:
        cuda.memcpy_htod_async(address, host, self._streams[stream])

    def download(self, host: NDArray[Any], address: int, stream: int) -> None:
        cuda.memcpy_dtoh_async(host, address, self._streams[stream])

    def close(self) -> None:
        for allocations in (self._device, self._pinned):
            while allocations:
                allocations.popitem()[1].free()
        self._events.clear()
        self._streams.clear()
