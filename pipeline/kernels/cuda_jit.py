"""CUDA kernels, compiled once."""

from typing import Any

from numba import cuda

from pipeline.kernels.jit import with_cache


def compiled(function: Any, signature: tuple[Any, ...]) -> Any:
    kernel = with_cache(cuda.jit(function))
    if hasattr(kernel, "disable_compile"):  # the simulator only interprets
        kernel.compile(signature)
        kernel.disable_compile()
    return kernel
