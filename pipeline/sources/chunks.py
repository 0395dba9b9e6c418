"""Decodes several packets for one turn at the GIL."""

import ctypes
import sys
from collections.abc import Sequence
from itertools import islice

import av
import numpy as np

from pipeline.kernels import native_loops
from pipeline.packets import Packet
from pipeline.sources import pointers
from pipeline.sources.pointers import (
    DECODING,
    FRAME_SHAPE,
    FRAME_SHAPE_AT,
    ffmpeg,
    functions,
    pointer_in,
)

Outcome = tuple[list[av.VideoFrame], int]  # of one packet: its frames, and how many were lost

_MOST_DELAYED = 40  # frames that may come out at once: a full reordering buffer, and the threads'


def single(codec: av.VideoCodecContext, packet: Packet | None) -> Outcome:
    """None, as a packet, ends the stream."""
    # At the end, PyAV would drop the threads' frames behind an error, and may not even tell.
    ends_threads = packet is None and codec.is_open and codec.thread_count != 1
    if ends_threads and pointers.can_call_directly():
        return Direct(codec).decode([None])[0]
    try:
        return codec.decode(packet), 0
    except av.FFmpegError:
        return [], 1


def one_by_one(codec: av.VideoCodecContext, packets: Sequence[Packet | None]) -> list[Outcome]:
    return [single(codec, packet) for packet in packets]


class _Vessel:
    """A frame object. PyAV notes a frame's shape when it is made, so it must keep that."""

    __slots__ = ("address", "frame", "shape", "shape_now")

    def __init__(self, shape: bytes) -> None:
        width, height, code = FRAME_SHAPE.unpack(shape)
        name = ffmpeg().av_get_pix_fmt_name(code).decode()
        self.frame = (
            av.VideoFrame(0, 0, name) if name == "cuda" else av.VideoFrame(width, height, name)
        )
        self.address, self.shape = pointer_in(self.frame), shape
        at = self.address + FRAME_SHAPE_AT
        self.shape_now = (ctypes.c_char * FRAME_SHAPE.size).from_address(at)

    @property
    def references(self) -> int:
        return sys.getrefcount(self.frame)


class Direct:
    def __init__(self, codec: av.VideoCodecContext) -> None:
        codec.open(strict=False)
        self._codec = codec
        self._vessels = [_Vessel(FRAME_SHAPE.pack(0, 0, 0))]
        self._shape, self._unused = self._vessels[0].shape, self._vessels[0].references

    def decode(self, packets: Sequence[Packet | None]) -> list[Outcome]:
        """As `one_by_one`. A frame's object is used again once nothing else refers to it."""
        free = [vessel for vessel in self._vessels if vessel.references == self._unused]
        while len(free) < len(packets) + _MOST_DELAYED:
            self._vessels.append(_Vessel(self._shape))
            free.append(self._vessels[-1])
        counts = native_loops.decode(
            functions(DECODING),
            pointer_in(self._codec),
            np.array([0 if packet is None else pointer_in(packet) for packet in packets], np.int64),
            np.array([vessel.address for vessel in free], np.int64),
        )
        frames = map(self._frame_in, free)
        return [(list(islice(frames, count)), lost) for count, lost in counts.tolist()]

    def _frame_in(self, vessel: _Vessel) -> av.VideoFrame:
        if (shape := vessel.shape_now.raw) == vessel.shape:
            return vessel.frame
        self._shape, fitting = shape, _Vessel(shape)
        ffmpeg().av_frame_unref(ctypes.c_void_p(fitting.address))
        ffmpeg().av_frame_move_ref(*map(ctypes.c_void_p, (fitting.address, vessel.address)))
        self._vessels[self._vessels.index(vessel)] = fitting
        return fitting.frame
