"""Loops over FFmpeg's and the driver's C functions, each in one call that holds no GIL."""

import errno
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from pipeline.kernels.jit import cached_njit

_WANTS_MORE, ENDED = -errno.EAGAIN, -0x20464F45  # FFmpeg's two codes that are no errors
_MOST_ERRORS = 32
_STREAM_INDEX_AT, _FLAGS_AT = 36, 40  # in an AVPacket

Addresses = NDArray[np.int64]


@intrinsic
def _call(_: Any, function: Any, values: Any) -> Any:
    """A C function of pointers and sizes that returns an int or nothing, by its address."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer = context.get_value_type(types.voidptr)
        kind = ir.FunctionType(ir.IntType(32), [pointer] * len(values))
        words = [builder.extract_value(arguments[1], index) for index in range(len(values))]
        pointers = [builder.inttoptr(word, pointer) for word in words]
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), pointers)

    return types.int32(types.int64, types.UniTuple(types.int64, len(values))), emit


@intrinsic
def _int_at(_: Any, address: Any) -> Any:
    """Read anew each time, as another thread may write it."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], ir.IntType(32).as_pointer())
        return builder.load_atomic(pointer, "monotonic", 4)

    return types.int32(types.int64), emit


@cached_njit(nogil=True)
def read_next(
    functions: Addresses, container: int, packets: Addresses, keyframe_of: int, progress: Addresses
) -> int:
    """Empties `packets`, fills the first, and returns FFmpeg's status.

    Unless `keyframe_of` is -1, it reads on to the next keyframe of the stream with that index.
    """
    read_one, empty = functions
    for packet in packets:
        _call(empty, (packet,))
    packet = packets[0]
    while not _int_at(progress.ctypes.data + 8):
        status = _call(read_one, (container, packet))
        if status < 0 or keyframe_of < 0:
            return min(0, int(status))
        if _int_at(packet + _STREAM_INDEX_AT) == keyframe_of:
            if _int_at(packet + _FLAGS_AT) & 1:
                return 0
            progress[0] += 1
        _call(empty, (packet,))
    return ENDED


@cached_njit(nogil=True)
def read(functions: Addresses, container: int, packets: Addresses, count: int) -> tuple[int, int]:
    """Empties `packets` and fills the first `count`. Returns how many it did, and any error."""
    read_one, empty = functions
    for packet in packets:
        _call(empty, (packet,))
    for index in range(count):
        status = _call(read_one, (container, packets[index]))
        if status < 0:
            return index, status
    return count, 0


@cached_njit(nogil=True)
def decode(functions: Addresses, codec: int, packets: Addresses, frames: Addresses) -> Addresses:
    """Fills `frames` in order. Returns for each packet how many it gave, and how many errors.

    An error is not the end: a decoder with threads has good frames behind it.
    """
    send, receive, empty = functions
    for frame in frames:
        _call(empty, (frame,))  # so that FFmpeg has their memory back before it needs more
    outcomes, filled = np.zeros((len(packets), 2), np.int64), 0
    for index in range(len(packets)):
        status, first = _call(send, (codec, packets[index])), filled
        errors = int(status < 0 and status != ENDED)
        while errors < _MOST_ERRORS:
            if filled == len(frames):
                errors += 1
                break
            status = _call(receive, (codec, frames[filled]))
            if status in (_WANTS_MORE, ENDED):
                break
            filled += status >= 0
            errors += status < 0
        outcomes[index, 0], outcomes[index, 1] = filled - first, errors
    return outcomes


@cached_njit(nogil=True)
def write(
    functions: Addresses, container: int, packet: Addresses, stream: int, rows: Addresses
) -> int:
    """Muxes a packet for each row of address, size, time and duration. Returns FFmpeg's status.

    `packet` is an AVPacket as words. FFmpeg copies data that the packet does not own.
    """
    for address, size, time, duration in rows:
        packet[1], packet[2], packet[3], packet[8] = time, time, address, duration
        packet[4] = size | stream << 32
        status = _call(functions[0], (container, np.int64(packet.ctypes.data)))
        if status:
            return int(status)
    return 0


@cached_njit(nogil=True)
def upload(
    functions: Addresses, stream: int, pinned: tuple[int, int], pictures: Addresses, to: Addresses
) -> int:
    """`pictures` gives each plane's address and size. Returns CUDA's status once all is there.

    One picture is gathered in pinned memory while the one before leaves from the other half.
    """
    copy, send, wait = functions
    for index in range(len(pictures)):
        gathered, size = pinned[index % 2], 0
        for plane in pictures[index]:
            _call(copy, (gathered + size, plane[0], plane[1]))
            size += plane[1]
        status = _call(wait, (stream,)) or _call(send, (to[index], gathered, size, stream))
        if status:
            return int(status)
    return int(_call(wait, (stream,)))
