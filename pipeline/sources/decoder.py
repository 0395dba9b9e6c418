"""A decoder that files borrow, and give chunks of packets to."""

import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import av
from av.codec.hwaccel import HWAccel
from av.video.plane import VideoPlane

from pipeline.packets import Packet
from pipeline.runtime.workers import Workers
from pipeline.sources import chunks, pointers
from pipeline.sources.nvdec import STARTING
from pipeline.sources.uploads import Uploaded, Uploads

_BACKLOG = 512  # chunks; more than the longest piece that is sent whole
ALIKE_ON_THE_CPU = {"yuv420p", "yuvj420p"}  # deeper pictures would be rounded differently
# What a container may say, and the stream leave out.
_SETTINGS = (
    *("extradata", "width", "height", "reorder_depth"),
    *("color_range", "colorspace", "color_primaries", "color_trc"),
)


class Signature(NamedTuple):
    """Streams with the same one can use each other's decoders. NVDEC takes 70 ms to make one."""

    codec: str
    settings: tuple[Any, ...]
    picture_bytes: int

    @classmethod
    def of(cls, codec: av.VideoCodecContext, picture_bytes: int) -> "Signature":
        return cls(codec.name, tuple(getattr(codec, name) for name in _SETTINGS), picture_bytes)


class Decoded(NamedTuple):
    outcomes: list[chunks.Outcome]
    rest: chunks.Outcome  # what was still inside at the piece's end
    sample_aspect_ratio: Any
    uploaded: dict[av.VideoFrame, Uploaded]


class Decoder:
    """It has a thread of its own. With no `cores`, it is NVDEC's."""

    def __init__(
        self,
        signature: Signature,
        parameters: frozenset[bytes],
        cores: int,
        nvdec: HWAccel | None,
        uploads: Uploads | None,
    ) -> None:
        self.signature, self.parameters, self.cores = signature, parameters, cores
        self.held = 0  # pictures that are asked for and not yet collected
        self.most_held = 0  # FFmpeg keeps the memory of that many pictures for good
        codec = av.CodecContext.create(signature.codec, "r", None if cores else nvdec)
        assert isinstance(codec, av.VideoCodecContext)
        for name, value in zip(_SETTINGS, signature.settings, strict=True):
            setattr(codec, name, value)
        is_direct = pointers.can_call_directly()
        # Through PyAV, threads would lose the frames behind an error at a piece's end.
        codec.thread_count, codec.thread_type = max(1, cores * is_direct), "FRAME"
        self._codec, self._uploads = codec, uploads if cores else None
        self._run = chunks.Direct(codec).decode if is_direct else partial(chunks.one_by_one, codec)
        self._starting: AbstractContextManager[object] = nullcontext() if cores else STARTING
        self._is_skipping = False
        self._latest: weakref.ref[Future[Decoded]] | None = None
        self._worker = Workers("decode", 1, _BACKLOG)

    def submit(self, packets: Sequence[Packet], *, is_last: bool) -> Future[Decoded]:
        decoded = self._worker.submit(partial(self._decode, packets, is_last))
        self._latest = weakref.ref(decoded)  # or it would keep its pictures
        return decoded

    @property
    def is_at_work(self) -> bool:
        if self._latest is None:
            return True  # it is about to start
        return (decoded := self._latest()) is not None and not decoded.done()

    @property
    def is_starting(self) -> bool:
        return self._starting is STARTING

    def forget(self) -> None:
        """Give up the piece that is under way."""
        self._is_skipping = True
        self._worker.submit(self._codec.flush_buffers).result()
        self._is_skipping = False

    def close(self) -> None:
        self._worker.close()
        del self._run, self._codec

    def _decode(self, packets: Sequence[Packet], is_last: bool) -> Decoded:
        with self._starting:
            if self._is_skipping:
                return Decoded([], ([], 0), None, {})
            outcomes = self._run([*packets, *[None] * is_last])
        self._starting = nullcontext()
        rest, aspect = outcomes.pop() if is_last else ([], 0), self._codec.sample_aspect_ratio
        if is_last:
            self._codec.flush_buffers()
        return Decoded(outcomes, rest, aspect, self._upload([*outcomes, rest]))

    def _upload(self, outcomes: list[chunks.Outcome]) -> dict[av.VideoFrame, Uploaded]:
        """Here, as one reader has no time to copy what several decoders give it."""
        if self._uploads is None:
            return {}
        frames = [f for some, _ in outcomes for f in some if f.format.name in ALIKE_ON_THE_CPU]
        planes = [[VideoPlane(frame, index) for index in range(3)] for frame in frames]
        spans = [[(plane.buffer_ptr, plane.buffer_size) for plane in own] for own in planes]
        return dict(zip(frames, self._uploads.upload(spans), strict=False)) if frames else {}
