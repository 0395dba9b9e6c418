"""The thumbnails in which motion is looked for, of pictures on the GPU."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from pipeline.backends.tensorrt.kernels import Kernels
from pipeline.core.motion import MOST_CELLS, cells_of
from pipeline.core.pictures import Plane
from pipeline.gpu.device import DeviceArray, Gpu
from pipeline.kernels import launches


class Thumbnails:
    """For any thread. The kernel writes straight into pinned memory."""

    def __init__(self, gpu: Gpu, kernels: Kernels) -> None:
        self._gpu, self._kernels = gpu, kernels
        self._spare: deque[tuple[int, NDArray[np.float32]]] = deque()  # a stream and its memory

    def of(self, plane: Plane, address: int) -> NDArray[np.float32]:
        gpu, (side, rows, columns) = self._gpu, cells_of(plane)
        try:
            stream, memory = self._spare.pop()
        except IndexError:
            stream, memory = gpu.driver.create_stream(), gpu.pinned_zeros((MOST_CELLS,), np.float32)
        out = memory[: rows * columns].reshape(rows, columns)
        gpu.wait_for_pictures(stream)
        steps = (address + plane.offset, plane.x_step, plane.y_step)
        launches.cell_means(self._kernels.on(stream), 0, steps, side, DeviceArray.of_pinned(out))
        gpu.driver.wait_for_stream(stream)
        thumbnail = out.copy()
        self._spare.append((stream, memory))
        return thumbnail
