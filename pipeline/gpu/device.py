"""One GPU, for the length of a run."""

import gc
import logging
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver as cu
from numba import cuda
from numpy.typing import DTypeLike, NDArray

from pipeline.errors import GpuUnavailableError, InputError, RunError, nearest, reason
from pipeline.gpu import queueing
from pipeline.gpu.driver import DEFAULT_STREAM, Driver, check
from pipeline.gpu.with_bindings import BindingsDriver

log = logging.getLogger(__name__)


class DeviceArray(NamedTuple):
    """GPU memory, by its address and as an array."""

    address: int
    view: Any  # as Numba's kernels take it


class Gpu:
    """PyCUDA, Numba, TensorRT and FFmpeg all work in the device's primary context."""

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
        _, in_use = check(cu.cuDevicePrimaryCtxGetState(device))
        if not in_use:
            # Dozens of decoder threads wait on the GPU; spinning would take a core for each.
            check(cu.cuDevicePrimaryCtxSetFlags(device, cu.CUctx_flags.CU_CTX_SCHED_BLOCKING_SYNC))
        try:
            self.driver = _open_driver(index)
        except RunError as error:
            raise GpuUnavailableError(f"GPU {index} cannot be opened: {error}") from None
        self._graphs: list[Any] = []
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
        address = self.driver.allocate(math.prod(shape) * np.dtype(dtype).itemsize)
        interface = {"shape": shape, "typestr": dtype, "data": (address, False), "version": 3}
        return DeviceArray(address, cuda.from_cuda_array_interface(interface, sync=False))

    def copy_of(self, host: NDArray[Any]) -> DeviceArray:
        array = self.empty(host.shape, host.dtype)
        self.driver.upload(array.address, host.reshape(-1).view(np.uint8), self.upload_stream)
        self.driver.wait_for_stream(self.upload_stream)
        return array

    def pinned_zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        memory = self.driver.allocate_pinned(math.prod(shape) * np.dtype(dtype).itemsize)
        memory[:] = 0
        return memory.view(dtype).reshape(shape)

    def wait_for_pictures(self, stream: int) -> None:
        """Order `stream` after every picture decoded or uploaded so far.

        FFmpeg finishes a frame with an asynchronous copy on the default stream. Threads may
        share the events: if another records one in between, the wait only covers more.
        """
        for writer, event in self._written.items():
            self.driver.record(event, writer)
            self.driver.make_stream_wait(stream, event)

    def fetch(self, host: NDArray[Any], address: int) -> None:
        """From any thread: copy to the host and wait, without holding up the decoders' stream."""
        with self._fetch_lock, self.activate():
            self.wait_for_pictures(self._fetch_stream)
            self.driver.download(host, address, self._fetch_stream)
            self.driver.wait_for_stream(self._fetch_stream)

    def capture(self, stream: int, enqueue: Callable[[], None]) -> Callable[[], None]:
        """A function that queues on `stream`, as one CUDA graph, all that `enqueue` queues."""
        # The first call loads and compiles what it needs, which a capture does not allow.
        enqueue()
        self.driver.wait_for_stream(stream)
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        check(cu.cuStreamBeginCapture(stream, mode))
        # Garbage that frees GPU memory in this thread would void the capture.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            enqueue()
            captured = True
        except Exception as error:  # Numba has errors of its own
            log.debug("While capturing: %s", error)
            captured = False
        finally:
            status, graph = cu.cuStreamEndCapture(stream)
            if was_collecting:
                gc.enable()
        if not captured or status != cu.CUresult.CUDA_SUCCESS:
            log.info("The engine cannot be a CUDA graph, and is launched layer by layer.")
            return enqueue
        executable = check(cu.cuGraphInstantiate(graph, 0))
        check(cu.cuGraphDestroy(graph))
        self._graphs.append(executable)
        return partial(queueing.call, "cuGraphLaunch", int(executable), stream)

    def describe(self) -> str:
        version = check(cu.cuDriverGetVersion())
        driver = f"driver for CUDA {version // 1000}.{version % 1000 // 10}"
        return f"{self.name}, {self.total_bytes >> 30} GiB, {driver}, through {self.driver.name}"

    def close(self, after: Iterable[Callable[[], None]] = ()) -> None:
        """`after` frees what others own in this context, once the device is idle."""
        with self.activate():
            # A CUDA error is sticky, and was raised where it first showed. Nothing can be freed.
            is_sound = cu.cuCtxSynchronize()[0] == cu.CUresult.CUDA_SUCCESS
            while self._graphs:
                cu.cuGraphExecDestroy(self._graphs.pop())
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


def _find_device(index: int) -> Any:
    if index >= (count := device_count()):
        raise GpuUnavailableError(f"there is no GPU {index}; this machine has 0 to {count - 1}.")
    return check(cu.cuDeviceGet(index))


def _open_driver(index: int) -> Driver:
    choice = os.environ.get("PIPELINE_CUDA") or "auto"
    if choice not in (choices := ("auto", "pycuda", "cuda-bindings")):
        raise InputError(f"PIPELINE_CUDA is {choice!r}. {nearest(choice, choices)}")
    # Opened in any case: it keeps the context alive between runs, for Numba's loaded kernels.
    bindings = BindingsDriver(index)
    if choice == "cuda-bindings":
        return bindings
    try:
        from pipeline.gpu.with_pycuda import PyCudaDriver
    except ImportError as error:
        if choice == "pycuda":
            raise InputError(f"PIPELINE_CUDA asks for PyCUDA, but: {error}.") from None
        return bindings
    return PyCudaDriver(index)
