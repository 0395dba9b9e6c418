"""What NVDEC is given, and how it is asked for."""

import ctypes
import sys
import threading
from typing import TYPE_CHECKING

import av
from av.codec.hwaccel import HWAccel

from pipeline.media.conversion import is_hdr

if TYPE_CHECKING:
    from pipeline.gpu.device import Gpu

_CODECS = {"h264", "hevc", "vp8", "vp9", "av1", "mpeg2video", "vc1"}
_FORMATS = {"yuv420p", "yuvj420p", "yuv420p10le", "nv12", "p010le"}

# The driver makes one decoder at a time, in about 70 ms. Streams wait here and not in the driver,
# where they would hold up all its other calls, and a stop could not reach them.
STARTING = threading.Semaphore(2)


def suits(codec: str, frame: av.VideoFrame) -> bool:
    return (
        codec in _CODECS
        and (frame.sw_format or frame.format).name in _FORMATS
        and frame.width % 2 == frame.height % 2 == 0
        and not (frame.interlaced_frame or is_hdr(frame))  # both are converted on the CPU
    )


def engine_count() -> int:
    """Of the GPU whose context is current. An old driver does not say, and counts as one."""
    # A CUVIDDECODECAPS: it asks about 8-bit H.264 in 4:2:0, and the answer is in byte 25.
    caps = (ctypes.c_uint32 * 32)(4, 1, 0)
    try:
        library = ctypes.CDLL("nvcuvid.dll" if sys.platform == "win32" else "libnvcuvid.so.1")
    except OSError:
        return 1
    return 1 if library.cuvidGetDecoderCaps(caps) else max(1, bytes(caps)[25])


def accelerator(gpu: "Gpu") -> HWAccel:
    options: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
    return HWAccel("cuda", device=str(gpu.index), options=options, is_hw_owned=True)
