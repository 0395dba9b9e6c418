"""The way to FFmpeg past PyAV, which gives the GIL up ten times for each frame.

With twenty decoders, waking one thread after another caps a run near 4,000 frames/s. So FFmpeg is
called directly, many packets at a time, on PyAV's own objects, which are used again and again.

That needs the pointer inside each object, which PyAV does not publish. Its place is checked
without risk, and where the check fails, PyAV does the work.
"""

import ctypes
import io
import logging
import os
import struct
from functools import cache
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from pipeline.kernels import native_loops

log = logging.getLogger(__name__)

READING = ("av_read_frame", "av_packet_unref")
DECODING = ("avcodec_send_packet", "avcodec_receive_frame", "av_frame_unref")
FRAME_SHAPE, FRAME_SHAPE_AT = struct.Struct("iixxxxi"), 104  # an AVFrame's width, height, format
_POINTER_AT = object.__basicsize__ + 8  # after Cython's table of methods


def pointer_in(wrapper: object, further: int = 0) -> int:
    return ctypes.c_int64.from_address(id(wrapper) + _POINTER_AT + further).value


def pointer_in_container(container: InputContainer) -> int:
    """0 once it is closed."""
    return pointer_in(container, _container_offsets()[0])


@cache
def ffmpeg() -> Any:
    """The very libraries that PyAV has loaded, through one of its modules."""
    library = ctypes.PyDLL(av.container.input.__file__)
    library.av_get_pix_fmt_name.restype = ctypes.c_char_p
    library.avformat_get_class.restype = ctypes.c_void_p
    return library


@cache
def functions(names: tuple[str, ...]) -> native_loops.Addresses:
    return np.array([ctypes.cast(ffmpeg()[n], ctypes.c_void_p).value for n in names], np.int64)


@cache
def can_call_directly() -> bool:
    try:
        if _is_as_expected():
            # The kernels are loaded now, while no decoder waits for them.
            nothing = np.empty(0, np.int64)
            native_loops.read(functions(READING), 0, nothing, 0)
            native_loops.decode(functions(DECODING), 0, nothing, nothing)
            return True
    except AttributeError:
        pass
    log.info("PyAV %s is not as expected inside, so many files decode slower.", av.__version__)
    return False


def _is_as_expected() -> bool:
    packet, frame = av.Packet(bytes(7)), av.VideoFrame(22, 14, "yuv420p")
    codec = av.CodecContext.create("h264", "r")
    return (
        _holds(pointer_in(packet) + 24, struct.pack("Pi", packet.buffer_ptr, 7))
        and _holds(pointer_in(frame) + FRAME_SHAPE_AT, FRAME_SHAPE.pack(22, 14, 0))
        and _holds(pointer_in(codec) + 24, struct.pack("i", codec.codec.id))
        and len(_container_offsets()) == 1
    )


@cache
def _container_offsets() -> list[int]:
    """The place differs between PyAV's versions. An AVFormatContext starts with its class."""
    its_class = struct.pack("P", ffmpeg().avformat_get_class())
    with av.open(io.BytesIO(bytes(2)), "r", format="s16le") as container:
        places = range(0, type(container).__basicsize__ - _POINTER_AT, 8)
        return [at for at in places if _holds(pointer_in(container, at), its_class)]


def _holds(address: int, expected: bytes) -> bool:
    """Through the system, which answers a wrong address with an error and not with a crash."""
    reader, writer = os.pipe()
    try:
        os.write(writer, (ctypes.c_char * len(expected)).from_address(address))
        return os.read(reader, len(expected)) == expected
    except OSError:
        return False
    finally:
        os.close(reader)
        os.close(writer)
