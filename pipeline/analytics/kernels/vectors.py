"""Sums of embeddings. NumPy would give up the GIL several times for each."""

import math

import numpy as np
from numpy.typing import NDArray

from pipeline.kernels.jit import cached_njit


@cached_njit()
def add_and_normalise(
    sums: NDArray[np.float32], vector: NDArray[np.float32], unit: NDArray[np.float32]
) -> None:
    squares = 1e-24
    for index in range(len(sums)):
        sums[index] += vector[index]
        squares += sums[index] ** 2
    scale = 1 / math.sqrt(squares)
    for index in range(len(sums)):
        unit[index] = sums[index] * scale
