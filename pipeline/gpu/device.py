"""One GPU, for the length of a run."""

import ctypes
import gc
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import DTypeLike, NDArray

from pipeline.errors import GpuUnavailableError, InputError, RunError, nearest, reason
from pipeline.gpu import captures, queueing
from pipeline.gpu.context import open_context
from pipeline.gpu.driver import DEFAULT_STREAM, Driver, check
from pipeline.gpu.with_bindings import BindingsDriver

log = logging.getLogger(__name__)

# A capture can still be voided, by a stream that changes its size or by a user's own CUDA code.
# Without a graph kernels may start early, so it is tried again, for about 3 s.
_CAPTURE_PAUSES_S = tuple(0.015 * tries for tries in range(20))


class DeviceArray(NamedTuple):
    """A contiguous array that the GPU can reach."""

    address: int
    shape: tuple[int, ...]
    item_bytes: int

    @classmethod
    def of_pinned(cls, host: NDArray[Any]) -> "DeviceArray":
        return cls(host.ctypes.data, host.shape, host.itemsize)

    def words(self) -> list[int]:
        """Returns the 64-bit arguments by which a Numba kernel takes this array."""
        shape, size = self.shape, self.item_bytes
        strides = [size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return [0, 0, math.prod(shape), size, self.address, *shape, *strides]


class Gpu:
    """One GPU, in the primary context that PyCUDA, Numba, TensorRT and FFmpeg all share."""

    def __init__(self, index: int) -> None:
        device = _find_device(index)
        self.index = index
        self.name: str = check(cu.cuDeviceGetName(256, device)).split(b"\0")[0].decode()
        self.bus_id: str = check(cu.cuDeviceGetPCIBusId(16, device)).split(b"\0")[0].decode()
        self.total_bytes: int = check(cu.cuDeviceTotalMem(device))
        major, minor, self.shares_host_memory = (
            check(
                cu.cuDeviceGetAttribute(
                    getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device
                )
            )
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "INTEGRATED")
        )
        self.capability: tuple[int, int] = (major, minor)
        open_context(index)
        try:
            self.driver = _open_driver(index)
        except RunError as error:
            raise GpuUnavailableError(f"GPU {index} cannot be opened: {error}") from None
        self._graphs: list[Any] = []
        self._modules: list[Any] = []
        self._fetch_lock = threading.Lock()
        with self.activate():
            self.upload_stream = self.driver.create_stream()
            self._fetch_stream = self.driver.create_stream()
            self._written = {
                writer: self.driver.create_event()
                for writer in (DEFAULT_STREAM, self.upload_stream)
            }

    @contextmanager
    def activate(self) -> Iterator[None]:
        self.driver.push_context()
        try:
            yield
        finally:
            self.driver.pop_context()

    def free_bytes(self) -> int:
        return int(check(cu.cuMemGetInfo())[0])

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        size = np.dtype(dtype).itemsize
        return DeviceArray(self.driver.allocate(max(1, math.prod(shape) * size)), shape, size)

    def copy_of(self, host: NDArray[Any]) -> DeviceArray:
        array = self.empty(host.shape, host.dtype)
        self.driver.upload(array.address, host.reshape(-1).view(np.uint8), self.upload_stream)
        self.driver.wait_for_stream(self.upload_stream)
        return array

    def pinned_zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        memory = self.driver.allocate_pinned(math.prod(shape) * np.dtype(dtype).itemsize)
        memory[:] = 0
        return memory.view(dtype).reshape(shape)

    def wait_for_pictures(self, stream: int, *, only_uploads: bool = False) -> None:
        """Order `stream` after every picture decoded or uploaded so far.

        FFmpeg finishes a frame with an asynchronous copy on the default stream. Threads may
        share the events: if another records one in between, the wait only covers more.
        """
        for writer in [self.upload_stream] if only_uploads else self._written:
            event = self._written[writer]
            self.driver.record(event, writer)
            self.driver.make_stream_wait(stream, event)

    def prefer(self, stream: int) -> None:
        """Gives a stream the highest priority, for results that a thread is waiting for."""
        value = cu.CUstreamAttrValue()
        value.priority = cu.cuCtxGetStreamPriorityRange()[-1] or 0
        # Where the driver cannot do it, the work only takes its turn.
        cu.cuStreamSetAttribute(stream, cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PRIORITY, value)

    def fetch(self, host: NDArray[Any], address: int) -> None:
        """From any thread: copy to the host and wait, without holding up the decoders' stream."""
        with self._fetch_lock, self.activate():
            self.wait_for_pictures(self._fetch_stream)
            self.driver.download(host, address, self._fetch_stream)
            self.driver.wait_for_stream(self._fetch_stream)

    def fetch_planes(self, planes: Iterable[tuple[NDArray[np.uint8], int, int]]) -> None:
        """Like `fetch`, for pitched planes. Each is a host array, a GPU address and its pitch."""
        with self._fetch_lock, self.activate():
            self.wait_for_pictures(self._fetch_stream)
            for host, address, pitch in planes:
                copy = cu.CUDA_MEMCPY2D()
                copy.srcMemoryType, copy.srcDevice = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE, address
                copy.dstMemoryType, copy.dstHost = (
                    cu.CUmemorytype.CU_MEMORYTYPE_HOST,
                    host.ctypes.data,
                )
                copy.srcPitch, copy.dstPitch = pitch, host.strides[0]
                copy.Height, copy.WidthInBytes = host.shape
                check(cu.cuMemcpy2DAsync(copy, self._fetch_stream))
            self.driver.wait_for_stream(self._fetch_stream)

    def load_function(self, cubin: bytes, name: bytes) -> int:
        self._modules.append(check(cu.cuModuleLoadData(cubin)))
        return int(check(cu.cuModuleGetFunction(self._modules[-1], name)))

    def launch(
        self,
        function: int,
        grid: Sequence[int],
        block: Sequence[int],
        arguments: Iterable[DeviceArray | int],
        stream: int,
    ) -> None:
        words = [w for a in arguments for w in (a.words() if isinstance(a, DeviceArray) else [a])]
        values = (ctypes.c_int64 * len(words))(*words)
        first = ctypes.addressof(values)
        places = (ctypes.c_void_p * len(words))(*range(first, first + 8 * len(words), 8))
        sides = (*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3])
        queueing.call("cuLaunchKernel", function, *sides, 0, stream, places, None)

    def capture(self, stream: int, enqueue: Callable[[], None]) -> Callable[[], None]:
        """A function that queues on `stream`, as one CUDA graph, all that `enqueue` queues."""
        for pause_s in _CAPTURE_PAUSES_S:
            time.sleep(pause_s)
            # The first call loads and compiles what it needs, which a capture does not allow.
            enqueue()
            self.driver.wait_for_stream(stream)
            if (graph := _captured(stream, enqueue)) is not None:
                break
        else:
            log.info("The engine cannot be a CUDA graph, and is launched layer by layer.")
            return enqueue
        _forbid_early_launches(graph)
        executable = check(cu.cuGraphInstantiate(graph, 0))
        check(cu.cuGraphDestroy(graph))
        self._graphs.append(executable)
        return partial(queueing.call, "cuGraphLaunch", int(executable), stream)

    def describe(self) -> str:
        version = check(cu.cuDriverGetVersion())
        driver = f"driver for CUDA {version // 1000}.{version % 1000 // 10}"
        return f"{self.name}, {self.total_bytes >> 30} GiB, {driver}, through {self.driver.name}"

    def close(self, after: Iterable[Callable[[], None]] = ()) -> None:
        """Waits until the GPU is idle, and frees its resources. `after` frees what others own."""
        captures.free_unused_decoders()
        with self.activate(), captures.held_off():
            # A CUDA error is sticky, and was raised where it first showed. Nothing can be freed.
            is_sound = cu.cuCtxSynchronize()[0] == cu.CUresult.CUDA_SUCCESS
            while self._graphs:
                cu.cuGraphExecDestroy(self._graphs.pop())
            while self._modules:
                cu.cuModuleUnload(self._modules.pop())
            for free in after:
                free()
            if is_sound:
                self.driver.close()


def device_count() -> int:
    try:
        check(cu.cuInit(0))
        return int(check(cu.cuDeviceGetCount()))
    except (RunError, RuntimeError, OSError) as error:
        cause = reason(error) if isinstance(error, RunError) else "the driver is not installed."
        raise GpuUnavailableError(f"no NVIDIA GPU was found: {cause} Check nvidia-smi.") from None


def _captured(stream: int, enqueue: Callable[[], None]) -> Any:
    """Returns the graph of all that `enqueue` queues, or None if the capture was void."""
    mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    with captures.capturing():
        check(cu.cuStreamBeginCapture(stream, mode))
        # Garbage that frees GPU memory in this thread would void the capture.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            enqueue()
            captured = True
        except Exception as error:
            log.debug("While capturing: %s", error)
            captured = False
        finally:
            status, graph = cu.cuStreamEndCapture(stream)
            if was_collecting:
                gc.enable()
    return graph if captured and status == cu.CUresult.CUDA_SUCCESS else None


def _forbid_early_launches(graph: Any) -> None:
    """Makes each kernel wait for the end of those that it depends on.

    TensorRT lets some start sooner (programmatic dependent launch). While the GPU has other work,
    they now and then give a wrong result for the first pictures of a batch.
    """
    if not (count := check(cu.cuGraphGetEdges(graph))[-1]):
        return
    sources, targets, edges, _ = check(cu.cuGraphGetEdges(graph, count))
    for source, target, edge in zip(sources, targets, edges, strict=True):
        if edge.type:
            # A second path, since a graph that allocates memory lets no edge be replaced.
            after = check(cu.cuGraphAddEmptyNode(graph, [source], 1))
            check(cu.cuGraphAddDependencies(graph, [after], [target], None, 1))


def _find_device(index: int) -> Any:
    if index >= (count := device_count()):
        raise GpuUnavailableError(f"there is no GPU {index}; this machine has 0 to {count - 1}.")
    return check(cu.cuDeviceGet(index))


def _open_driver(index: int) -> Driver:
    choice = os.environ.get("PIPELINE_CUDA") or "auto"
    if choice not in (choices := ("auto", "pycuda", "cuda-bindings")):
        raise InputError(f"PIPELINE_CUDA is {choice!r}. {nearest(choice, choices)}")
    # Opened in any case: it keeps the context alive between runs.
    bindings = BindingsDriver(index)
    if choice == "cuda-bindings":
        return bindings
    try:
        from pipeline.gpu.with_pycuda import PyCudaDriver
    except ImportError as error:
        if choice == "pycuda":
            raise InputError(
                f"PIPELINE_CUDA asks for PyCUDA, which does not load: {error}."
            ) from None
        return bindings
    return PyCudaDriver(index)
