"""The CUDA kernels' own source, compiled for the CPU with every index checked.

Threads run one after another. A kernel whose threads work together gets blocks of one.
"""

import inspect
import threading
from functools import cache
from importlib import import_module
from itertools import islice

import numpy as np
from numba import carray, njit, types
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

_ON_THE_CPU = {
    'cuda.jit(device=True, inline="always")': "compiled",
    "cuda.grid(2)": "_place()[:2]",
    "cuda.grid(3)": "_place()",
    "cuda.blockIdx.x": "_place()[0]",
    "cuda.threadIdx.x": "0",
    "cuda.syncthreads()": "pass",
    "cuda.shared.array": "empty",
}
_PLACE, _RUNNING = np.zeros(3, np.int64), threading.Lock()  # of the thread that runs
_PLACE_AT = _PLACE.ctypes.data
_compiled = njit(boundscheck=True, error_model="numpy")


def run(name, grid, block, words, array_at):
    """`words` are the launch's arguments, which are read as the kernel's signature says."""
    kernel, signature, has_blocks = _kernel(name)
    words, arguments = iter(words), []
    for kind in signature:
        if isinstance(kind, types.Array):
            _, _, _, item_bytes, address, *sides = islice(words, 5 + 2 * kind.ndim)
            arguments.append(array_at(address, sides[: kind.ndim], as_dtype(kind.dtype)))
            assert arguments[-1].itemsize == item_bytes
        else:
            arguments.append(next(words))
    assert next(words, None) is None, f"{name} is given too many arguments"
    extent = grid if has_blocks else tuple(np.multiply(grid, block))
    with _RUNNING:
        kernel(extent, *arguments)


@intrinsic
def _pointer(_, address):
    kind = types.CPointer(types.uint8)

    def emit(context, builder, _, arguments):
        return builder.inttoptr(arguments[0], context.get_value_type(kind))

    return kind(address), emit


@njit
def _place():
    return carray(_pointer(_PLACE_AT), 24).view(np.int64)


@njit
def _itself(value):
    return value


@njit
def _as_pointer(address):
    return _pointer(address)


@cache
def _kernel(name):
    module, _, kernel = name.partition(":")
    source = inspect.getsource(import_module(f"pipeline.kernels.{module}"))
    has_blocks = "cuda.blockIdx" in source.split(f"def {kernel}_kernel")[1].split("\ndef ")[0]
    for on_the_gpu, on_the_cpu in _ON_THE_CPU.items():
        source = source.replace(on_the_gpu, on_the_cpu)
    scope = {"__name__": __name__, "compiled": _compiled, "_place": _place, "empty": np.empty}
    exec(source, scope)
    scope["THREADS"] = 1
    function, signature = scope["KERNELS"][kernel]
    one_thread = _compiled(function)
    convert = _as_pointer if isinstance(signature[0], types.CPointer) else _itself

    @njit(nogil=True)
    def all_threads(extent, first, *rest):
        place = _place()
        for z, y, x in np.ndindex(extent[2], extent[1], extent[0]):
            place[0], place[1], place[2] = x, y, z
            one_thread(convert(first), *rest)

    return all_threads, signature, has_blocks
