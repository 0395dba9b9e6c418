"""FFmpeg's decoding loop over many packets, in one call that holds no GIL."""

import errno
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

_WANTS_MORE, _ENDED = -errno.EAGAIN, -0x20464F45  # FFmpeg's two codes that are no errors
_NO_ROOM = -errno.ENOMEM

Addresses = NDArray[np.int64]


@intrinsic
def _call(_: Any, function: Any, first: Any, second: Any) -> Any:
    """A C function of up to two pointers that returns an int or nothing, by its address."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer = context.get_value_type(types.voidptr)
        kind = ir.FunctionType(ir.IntType(32), [pointer, pointer])
        pointers = [builder.inttoptr(argument, pointer) for argument in arguments[1:]]
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), pointers)

    return types.int32(types.int64, types.int64, types.int64), emit


@njit(nogil=True, cache=True)
def decode(functions: Addresses, codec: int, packets: Addresses, frames: Addresses) -> Addresses:
    """Fills `frames` in order. Returns for each packet how many it gave, or a negative error."""
    send, receive, empty = functions
    for frame in frames:
        _call(empty, frame, 0)  # so that FFmpeg has their memory back before it needs more
    outcomes, filled = np.empty(len(packets), np.int64), 0
    for index in range(len(packets)):
        status, count = _call(send, codec, packets[index]), 0
        while status >= 0:
            is_full = filled + count == len(frames)
            status = _NO_ROOM if is_full else _call(receive, codec, frames[filled + count])
            count += status >= 0
        is_fine = status in (_WANTS_MORE, _ENDED) or (count > 0 and status != _NO_ROOM)
        outcomes[index] = count if is_fine else status
        filled += count if is_fine else 0
    return outcomes
