"""Decodes several packets for one turn at the GIL.

PyAV gives the GIL up five times for each frame: to make it, to send, to receive twice and to free
it. With twenty decoders, waking one thread after another then caps a run near 4,000 frames/s. So
FFmpeg is called directly, on PyAV's own objects, and frame objects are used again and again.

That needs the pointer inside each object, which PyAV does not publish. Its place is checked
without risk, and where the check fails, PyAV decodes.
"""

import ctypes
import logging
import os
import struct
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import av
import numpy as np

from pipeline.kernels import decode_loop
from pipeline.packets import Packet

log = logging.getLogger(__name__)

Outcome = list[av.VideoFrame] | None  # of one packet; None if it could not be decoded

_POINTER_AT = object.__basicsize__ + 8  # after Cython's table of methods
_FRAME_SHAPE, _FRAME_SHAPE_AT = struct.Struct("iixxxxi"), 104  # an AVFrame's width, height, format
_MOST_DELAYED = 24  # frames that may come out at once: a full reordering buffer, and the threads'


def with_pyav(codec: av.VideoCodecContext, packets: Sequence[Packet | None]) -> list[Outcome]:
    """None, as a packet, ends the stream."""

    def one(packet: Packet | None) -> Outcome:
        try:
            return codec.decode(packet)
        except av.FFmpegError:
            return None

    return list(map(one, packets))


class _Vessel:
    """A frame object. PyAV notes a frame's shape when it is made, so it must keep that."""

    __slots__ = ("address", "frame", "shape", "shape_now")

    def __init__(self, shape: bytes) -> None:
        width, height, code = _FRAME_SHAPE.unpack(shape)
        name = _ffmpeg().av_get_pix_fmt_name(code).decode()
        self.frame = (
            av.VideoFrame(0, 0, name) if name == "cuda" else av.VideoFrame(width, height, name)
        )
        self.address, self.shape = _pointer_in(self.frame), shape
        at = self.address + _FRAME_SHAPE_AT
        self.shape_now = (ctypes.c_char * _FRAME_SHAPE.size).from_address(at)

    @property
    def references(self) -> int:
        return sys.getrefcount(self.frame)


class Direct:
    def __init__(self, codec: av.VideoCodecContext) -> None:
        codec.open()
        self._codec = codec
        self._vessels = [_Vessel(_FRAME_SHAPE.pack(0, 0, 0))]
        self._shape, self._unused = self._vessels[0].shape, self._vessels[0].references

    def decode(self, packets: Sequence[Packet | None]) -> list[Outcome]:
        """As `with_pyav`. A frame's object is used again once nothing else refers to it."""
        free = [vessel for vessel in self._vessels if vessel.references == self._unused]
        while len(free) < len(packets) + _MOST_DELAYED:
            self._vessels.append(_Vessel(self._shape))
            free.append(self._vessels[-1])
        counts = decode_loop.decode(
            _functions(),
            _pointer_in(self._codec),
            np.array(
                [0 if packet is None else _pointer_in(packet) for packet in packets], np.int64
            ),
            np.array([vessel.address for vessel in free], np.int64),
        )
        frames = map(self._frame_in, free)
        return [None if n < 0 else [next(frames) for _ in range(n)] for n in counts.tolist()]

    def _frame_in(self, vessel: _Vessel) -> av.VideoFrame:
        if (shape := vessel.shape_now.raw) == vessel.shape:
            return vessel.frame
        self._shape, fitting = shape, _Vessel(shape)
        _ffmpeg().av_frame_unref(ctypes.c_void_p(fitting.address))
        _ffmpeg().av_frame_move_ref(*map(ctypes.c_void_p, (fitting.address, vessel.address)))
        self._vessels[self._vessels.index(vessel)] = fitting
        return fitting.frame


@cache
def can_call_directly() -> bool:
    try:
        packet, frame = av.Packet(bytes(7)), av.VideoFrame(22, 14, "yuv420p")
        codec = av.CodecContext.create("h264", "r")
        is_as_expected = (
            _peek(_pointer_in(packet) + 24, 12) == struct.pack("Pi", packet.buffer_ptr, 7)
            and _peek(_pointer_in(frame) + _FRAME_SHAPE_AT, 16) == _FRAME_SHAPE.pack(22, 14, 0)
            and _peek(_pointer_in(codec) + 24, 4) == struct.pack("i", codec.codec.id)
        )
        if is_as_expected:
            decode_loop.decode(_functions(), 0, *np.empty((2, 0), np.int64))  # loads the kernel
            return True
    except (OSError, AttributeError):
        pass
    log.info("PyAV %s is not as expected inside, so many files decode slower.", av.__version__)
    return False


def _pointer_in(wrapper: object) -> int:
    return ctypes.c_int64.from_address(id(wrapper) + _POINTER_AT).value


def _peek(address: int, count: int) -> bytes:
    """Through the system, which answers a wrong address with an error and not with a crash."""
    reader, writer = os.pipe()
    try:
        os.write(writer, (ctypes.c_char * count).from_address(address))
        return os.read(reader, count)
    finally:
        os.close(reader)
        os.close(writer)


@cache
def _ffmpeg() -> Any:
    """The very libraries that PyAV has loaded, through one of its modules."""
    library = ctypes.PyDLL(av.codec.context.__file__)
    library.av_get_pix_fmt_name.restype = ctypes.c_char_p
    return library


@cache
def _functions() -> decode_loop.Addresses:
    names = ("avcodec_send_packet", "avcodec_receive_frame", "av_frame_unref")
    return np.array([ctypes.cast(_ffmpeg()[n], ctypes.c_void_p).value for n in names], np.int64)
