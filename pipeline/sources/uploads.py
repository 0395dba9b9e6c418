"""Many pictures from the host to the GPU, for one turn at the GIL."""

import ctypes
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pipeline.errors import RunError
from pipeline.kernels import native_loops
from pipeline.pictures import Bytes

if TYPE_CHECKING:
    from pipeline.gpu.device import Gpu

_ALIGNMENT = 256


class _Block(NamedTuple):
    address: int
    size: int


class _Lease:
    """Dropping it frees nothing, so any thread may, at any time."""

    def __init__(self, block: _Block, give_back: Callable[[_Block], None]) -> None:
        self.block, self._give_back = block, give_back

    def __del__(self) -> None:
        self._give_back(self.block)


class Uploaded(NamedTuple):
    """A picture's planes, one after the other. They stay for as long as this is kept."""

    address: int
    lease: _Lease


@dataclass
class _Route:
    stream: int
    pinned: Bytes | None = None


class Uploads:
    """For any number of threads. It keeps the memory that they needed at once, for the next."""

    def __init__(self, gpu: "Gpu", usual_count: int) -> None:
        self._gpu, self._usual_count = gpu, usual_count
        self._blocks: deque[_Block] = deque()
        self._routes: deque[_Route] = deque()
        with gpu.activate():  # loads the kernel
            self._send(np.empty((0, 0, 2), np.int64), np.empty(0, np.int64), _ALIGNMENT)

    def upload(self, pictures: Sequence[Sequence[tuple[int, int]]]) -> list[Uploaded]:
        """Each is given as its planes' addresses and sizes. All have as many planes."""
        planes = np.array(pictures, np.int64)
        step = -(-int(planes[..., 1].sum(1).max()) // _ALIGNMENT) * _ALIGNMENT
        with self._gpu.activate():
            block = self._block(step * max(len(planes), self._usual_count))
            lease = _Lease(block, self._blocks.append)
            targets = block.address + step * np.arange(len(planes), dtype=np.int64)
            self._send(planes, targets, step)
        return [Uploaded(address, lease) for address in targets.tolist()]

    def _block(self, size: int) -> _Block:
        driver = self._gpu.driver
        try:
            block = self._blocks.pop()
        except IndexError:
            return _Block(driver.allocate(size), size)
        if block.size >= size:
            return block
        # Freeing stalls the whole device, so grow in few steps.
        driver.free(block.address)
        size = max(size, block.size * 3 // 2)
        return _Block(driver.allocate(size), size)

    def _send(self, planes: native_loops.Addresses, to: native_loops.Addresses, step: int) -> None:
        driver = self._gpu.driver
        try:
            route = self._routes.pop()
        except IndexError:
            route = _Route(driver.create_stream())
        if route.pinned is None or len(route.pinned) < 2 * step:
            if route.pinned is not None:
                driver.free_pinned(route.pinned)
            route.pinned = driver.allocate_pinned(2 * step)
        halves = route.pinned.ctypes.data, route.pinned.ctypes.data + step
        if status := native_loops.upload(_functions(), route.stream, halves, planes, to):
            raise RunError(f"CUDA reported error {status} when pictures were copied to the GPU.")
        self._routes.append(route)


@cache
def _functions() -> native_loops.Addresses:
    from pipeline.gpu.queueing import library

    calls = ctypes.memmove, library().cuMemcpyHtoDAsync_v2, library().cuStreamSynchronize
    return np.array([ctypes.cast(call, ctypes.c_void_p).value for call in calls], np.int64)
