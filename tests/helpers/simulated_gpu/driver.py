"""CUDA's driver. Queued work runs as late as it may, so a missing wait gives a wrong result."""

import ctypes
import threading
from collections import deque
from functools import partial, wraps
from itertools import count

import numpy as np
from cuda.bindings import driver as cu

from tests.helpers.simulated_gpu import kernels

OK, NOT_READY = cu.CUresult.CUDA_SUCCESS, cu.CUresult.CUDA_ERROR_NOT_READY
_MEMORY_BYTES = 4 << 30
_UNWRITTEN = 0xFF  # as a float, it is not a number


def _call(function=None, *, in_a_capture=False):
    """It needs the context. Unless it only queues work, it would void the thread's capture."""
    if function is None:
        return partial(_call, in_a_capture=in_a_capture)

    @wraps(function)
    def checked(self, *arguments):
        assert self._thread.depth, f"{function.__name__} without a context"
        assert in_a_capture or not self._thread.captures, f"{function.__name__} in a capture"
        with self._lock:
            return function(self, *arguments)

    return checked


_queueing = _call(in_a_capture=True)


class _Thread(threading.local):
    depth, captures = 0, False


class _Stream:
    def __init__(self):
        self.work, self.done, self.captured = deque(), 0, None

    @property
    def end(self):
        return self.done + len(self.work)

    def run_to(self, place):
        while self.done < place:
            self.done += 1
            self.work.popleft()()


class Driver:
    """As cuda-bindings, whose calls return a tuple. Those of `queueing` return only a status."""

    CUresult, CUdevice_attribute = cu.CUresult, cu.CUdevice_attribute
    CUstream_flags, CUevent_flags = cu.CUstream_flags, cu.CUevent_flags
    CUstreamCaptureMode = cu.CUstreamCaptureMode

    def __init__(self):
        self.device, self.pinned = {}, {}  # blocks by address
        self._streams, self._events, self._graphs, self._functions = {0: _Stream()}, {}, {}, {}
        self._handles, self._lock, self._thread = count(1), threading.RLock(), _Thread()

    def array(self, address, shape, dtype):
        """Memory that a kernel can reach. It must lie within one block that has not been freed."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        found = _part_of(self.device | self.pinned, address, size)
        assert found is not None, f"{size} bytes at {address:#x} are not the GPU's"
        return found.view(dtype).reshape(shape)

    @_queueing
    def queue(self, stream, work):
        own = self._streams[stream]
        (own.work if own.captured is None else own.captured).append(work)
        return 0

    def cuInit(self, flags):
        return (OK,)

    def cuDriverGetVersion(self):
        return OK, 13000

    def cuDeviceGetCount(self):
        return OK, 1

    def cuDeviceGet(self, index):
        return OK, index

    def cuDeviceGetName(self, length, device):
        return OK, b"simulated GPU"

    def cuDeviceGetPCIBusId(self, length, device):
        return OK, b"none"

    def cuDeviceTotalMem(self, device):
        return OK, _MEMORY_BYTES

    def cuDeviceGetAttribute(self, attribute, device):
        # No real card has this capability, so none finds these kernels in its cache.
        return OK, 99 * attribute.name.endswith("MAJOR")

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, device

    def cuCtxPushCurrent(self, context):
        self._thread.depth += 1
        return (OK,)

    @_call
    def cuCtxPopCurrent(self):
        self._thread.depth -= 1
        return (OK,)

    @_call
    def cuCtxSynchronize(self):
        assert all(stream.captured is None for stream in self._streams.values())
        self._finish()
        return (OK,)

    @_call
    def cuMemGetInfo(self):
        return OK, _MEMORY_BYTES - sum(map(len, self.device.values())), _MEMORY_BYTES

    @_call
    def cuMemAlloc(self, size):
        return _allocate(self.device, size)

    @_call
    def cuMemHostAlloc(self, size, flags):
        return _allocate(self.pinned, size)

    @_call
    def cuMemFree(self, address):
        self._finish()
        del self.device[address]
        return (OK,)

    @_call
    def cuMemFreeHost(self, address):
        self._finish()
        del self.pinned[address]
        return (OK,)

    def cuMemcpyHtoDAsync_v2(self, target, source, size, stream):
        with self._lock:
            pinned = _part_of(self.pinned, source, size)
        # The driver takes pageable memory at once.
        host = np.frombuffer(ctypes.string_at(source, size), np.uint8) if pinned is None else pinned
        return self.queue(stream, lambda: np.copyto(self.array(target, size, np.uint8), host))

    def cuMemcpyDtoDAsync_v2(self, target, source, size, stream):
        view = partial(self.array, shape=size, dtype=np.uint8)
        return self.queue(stream, lambda: np.copyto(view(target), view(source)))

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        view = partial(self.array, source, size, np.uint8)
        self.queue(stream, lambda: ctypes.memmove(target, view().ctypes.data, size))
        return (OK,)

    @_call
    def cuStreamCreate(self, flags):
        return self._add(self._streams, _Stream())

    @_call
    def cuStreamSynchronize(self, stream):
        self._streams[stream].run_to(self._streams[stream].end)
        return (OK,)

    @_call
    def cuStreamDestroy(self, stream):
        del self._streams[stream]
        return (OK,)

    @_call
    def cuEventCreate(self, flags):
        return self._add(self._events, (self._streams[0], 0))

    @_call
    def cuEventRecord(self, event, stream):
        assert event in self._events and self._streams[stream].captured is None
        self._events[event] = self._streams[stream], self._streams[stream].end
        return 0

    @_call
    def cuStreamWaitEvent(self, stream, event, flags):
        return self.queue(stream, partial(_Stream.run_to, *self._events[event]))

    @_call
    def cuEventQuery(self, event):
        stream, place = self._events[event]
        return OK if stream.done >= place else NOT_READY

    @_call
    def cuEventSynchronize(self, event):
        _Stream.run_to(*self._events[event])
        return (OK,)

    @_call
    def cuEventDestroy(self, event):
        del self._events[event]
        return (OK,)

    @_call
    def cuModuleLoadData(self, cubin):
        return OK, next(self._handles)

    @_call
    def cuModuleGetFunction(self, module, name):
        self._functions[module] = name.decode()
        return OK, module

    @_call
    def cuModuleUnload(self, module):
        del self._functions[module]
        return (OK,)

    def cuLaunchKernel(self, function, *rest):
        grid, block, (_, stream, places, _) = rest[:3], rest[3:6], rest[6:]
        assert min(grid) > 0 and max(grid[1:]) < 1 << 16 and np.prod(block) <= 1024
        words = [ctypes.c_int64.from_address(place).value for place in places]
        name = self._functions[function]
        return self.queue(stream, partial(kernels.run, name, grid, block, words, self.array))

    @_call
    def cuCtxGetStreamPriorityRange(self):
        return OK, 0, -5

    @_call
    def cuStreamSetAttribute(self, stream, attribute, value):
        assert stream in self._streams
        return (OK,)

    @_call
    def cuStreamBeginCapture(self, stream, mode):
        self._streams[stream].captured, self._thread.captures = [], True
        return (OK,)

    @_queueing
    def cuStreamEndCapture(self, stream):
        graph, self._streams[stream].captured = self._streams[stream].captured, None
        self._thread.captures = False
        return OK, graph

    @_call
    def cuGraphGetEdges(self, graph):
        return OK, [], [], [], 0

    @_call
    def cuGraphInstantiate(self, graph, flags):
        return self._add(self._graphs, graph)

    @_call
    def cuGraphDestroy(self, graph):
        return (OK,)

    @_call
    def cuGraphLaunch(self, graph, stream):
        self._streams[stream].work += self._graphs[graph]
        return 0

    @_call
    def cuGraphExecDestroy(self, graph):
        del self._graphs[graph]
        return (OK,)

    def _add(self, table, item):
        table[handle := next(self._handles)] = item
        return OK, handle

    def _finish(self):
        for stream in self._streams.values():
            stream.run_to(stream.end)


def _allocate(blocks, size):
    assert size > 0
    block = np.full(size, _UNWRITTEN, np.uint8)
    blocks[block.ctypes.data] = block
    return OK, block.ctypes.data


def _part_of(blocks, address, size):
    for start, block in blocks.items():
        if start <= address and address + size <= start + len(block):
            return block[address - start :][:size]
    return None
