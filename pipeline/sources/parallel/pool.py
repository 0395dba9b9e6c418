"""The decoders that the files of a run borrow, segment by segment: NVDEC's, and idle cores."""

import math
import threading
import time
import weakref
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import av
from av.codec.hwaccel import HWAccel
from av.video.plane import VideoPlane

from pipeline.errors import SourceError, reason
from pipeline.gpu import captures
from pipeline.media import native
from pipeline.media.nvdec import STARTING
from pipeline.media.packets import Packet, with_prefix
from pipeline.media.uploads import DeviceCopy, Uploader
from pipeline.runtime.threads import WorkerPool
from pipeline.sources.parallel.parameters import CodecParameters
from pipeline.sources.parallel.spares import SpareDecoders

_BACKLOG = 512  # chunks; more than the longest segment that is sent whole
BIT_EXACT_FORMATS = {"yuv420p", "yuvj420p"}  # deeper pictures would be rounded differently

REFERENCE_PICTURES = 20  # that a decoder keeps for itself
_TO_SATURATE_AN_ENGINE = 2
_THREADS_FOR_A_FEW_FILES = 3  # or a segment on the CPU holds up the NVDEC segments behind it
# While the driver makes a decoder, all others slow down. So a file takes those that add little
# only slowly, and a short one never.
_SOON_FOR_AN_ENGINE, _THEN_ONE_IN_S = 1.5, 1.0


class SegmentStart(NamedTuple):
    """What a decoder must know before a segment's first packet."""

    prefix: bytes = b""  # parameter sets that its extradata lacks
    primers: Sequence[Packet] = ()
    is_keyframes_only: bool = False


class Decoded(NamedTuple):
    """What a decoder's thread made of one chunk of packets."""

    outcomes: list[native.Outcome]
    flushed: native.Outcome  # what draining the decoder gave at the segment's end
    sample_aspect_ratio: Any
    uploaded: dict[av.VideoFrame, DeviceCopy]


class PooledDecoder:
    """One decoder of the pool, on its own thread. With `cores` at 0, it runs on NVDEC."""

    def __init__(
        self,
        codec_parameters: CodecParameters,
        parameter_sets: frozenset[bytes],
        cores: int,
        nvdec: HWAccel | None,
        uploads: Uploader | None,
        spare: av.VideoCodecContext | None = None,
    ) -> None:
        self.codec_parameters, self.parameter_sets, self.cores = (
            codec_parameters,
            parameter_sets,
            cores,
        )
        self.held = 0  # pictures that are asked for and not yet collected
        self.most_held = 0  # FFmpeg keeps the memory of that many pictures for good
        is_direct = native.can_call_directly()
        # Through PyAV, threads would lose the frames behind an error at a segment's end.
        threads = max(1, cores * is_direct)
        codec = spare or codec_parameters.new_decoder(None if cores else nvdec, threads)
        self._codec, self._uploads = codec, uploads if cores else None
        self._run = (
            native.BulkDecoder(codec).decode if is_direct else partial(native.decode_each, codec)
        )
        self.is_starting = not (cores or spare)  # NVDEC's decoder is made for the first packet
        self._is_skipping = False
        self._start = SegmentStart()
        self._primed_until: int | None = None  # the timestamp of the last picture not to give
        self._latest: weakref.ref[Future[Decoded]] | None = None
        self._worker = WorkerPool("decode", 1, _BACKLOG)

    def begin_segment(self, start: SegmentStart) -> None:
        self._worker.submit(partial(setattr, self, "_start", start))

    def submit(self, packets: Sequence[Packet], *, is_last: bool) -> Future[Decoded]:
        decoded = self._worker.submit(partial(self._decode, packets, is_last))
        self._latest = weakref.ref(decoded)  # or it would keep its pictures
        return decoded

    @property
    def is_busy(self) -> bool:
        if self._latest is None:
            return True  # it is about to start
        return (decoded := self._latest()) is not None and not decoded.done()

    def abandon_segment(self) -> None:
        """Give up the segment that is in flight."""
        self._is_skipping = True  # the chunks that are queued before the flush see this
        self._worker.submit(self._codec.flush_buffers).result()
        self._is_skipping, self._primed_until = False, None

    def close(self) -> None:
        self._worker.close()
        del self._run, self._codec
        captures.free_unused_decoders()

    def _decode(self, packets: Sequence[Packet], is_last: bool) -> Decoded:
        with STARTING if self.is_starting else nullcontext():
            if self._is_skipping:
                return Decoded([], ([], 0), None, {})
            with captures.held_off() if self.is_starting else nullcontext():
                outcomes = self._outcomes(packets, is_last)
        self.is_starting = False
        flushed, aspect = outcomes.pop() if is_last else ([], 0), self._codec.sample_aspect_ratio
        if is_last:
            self._codec.flush_buffers()
        return Decoded(outcomes, flushed, aspect, self._upload([*outcomes, flushed]))

    def _outcomes(self, packets: Sequence[Packet], is_last: bool) -> list[native.Outcome]:
        prefix, primers, is_keyframes_only = self._start
        self._start, packets = (
            SegmentStart(is_keyframes_only=is_keyframes_only),
            [*primers, *packets],
        )
        if prefix and packets[0].is_discard:  # by an edit list, and a copy would lose that flag
            self._run([with_prefix(prefix, packets[0]), None])
            self._codec.flush_buffers()
        elif prefix:
            packets[0] = with_prefix(prefix, packets[0])
        if is_keyframes_only:
            return [native.decode_alone(self._codec, self._run, p) for p in packets] + [
                ([], 0)
            ] * is_last
        outcomes = self._run([*packets, *[None] * is_last])[len(primers) :]
        self._primed_until = primers[0].pts if primers else self._primed_until
        for frames, _ in outcomes:
            while frames and self._primed_until is not None:
                if frames[0].pts is not None and frames[0].pts <= self._primed_until:
                    del frames[0]
                else:
                    self._primed_until = None
        self._primed_until = None if is_last else self._primed_until
        return outcomes

    def _upload(self, outcomes: list[native.Outcome]) -> dict[av.VideoFrame, DeviceCopy]:
        """Uploads CPU-decoded frames to the GPU.

        It runs on the decoder's thread, as one reader has no time to copy for several decoders.
        """
        if self._uploads is None:
            return {}
        frames = [f for some, _ in outcomes for f in some if f.format.name in BIT_EXACT_FORMATS]
        planes = [[VideoPlane(frame, index) for index in range(3)] for frame in frames]
        spans = [[(plane.buffer_ptr, plane.buffer_size) for plane in own] for own in planes]
        return dict(zip(frames, self._uploads.upload(spans), strict=False)) if frames else {}


class DecoderPool:
    """Lends decoders to the files of a run, within a budget of engines, cores and memory.

    A file waits its turn for one decoder, and gets extra ones only while some budget is left.
    """

    def __init__(
        self,
        nvdec: HWAccel | None,
        engines: int,
        cores: int,
        byte_count: int,
        uploads: Uploader | None = None,
        spares: SpareDecoders | None = None,
    ) -> None:
        self.nvdec, self._uploads, self._spares = nvdec, uploads, spares
        self._saturating = _TO_SATURATE_AN_ENGINE * engines
        # More than saturate NVDEC, as some decoders always wait for their readers.
        self._most_on_nvdec = self._saturating + engines
        self._cores = self._free_cores = cores
        self._free_bytes = byte_count
        self._on_nvdec = 0
        self._made_soon, self._made_at = _SOON_FOR_AN_ENGINE * engines, 0.0
        self._lent: set[PooledDecoder] = set()
        self._readers: Counter[CodecParameters] = Counter()
        self._idle: list[PooledDecoder] = []
        self._lock = threading.Condition(threading.Lock())
        if spares:
            spares.stop()
        native.can_call_directly()  # now, while no decoder waits for it

    @property
    def share(self) -> int:
        """How many segments one file may have in flight."""
        in_all = self._most_on_nvdec + self._cores // _THREADS_FOR_A_FEW_FILES
        return math.ceil(in_all / max(1, self._readers.total()))

    def spare_count(self, codec_parameters: CodecParameters) -> int:
        return self._spares.count((codec_parameters, frozenset())) if self._spares else 0

    def enter(self, codec_parameters: CodecParameters) -> None:
        with self._lock:
            self._readers[codec_parameters] += 1

    def leave(self, codec_parameters: CodecParameters) -> None:
        with self._lock:
            self._readers -= Counter([codec_parameters])

    def lend(
        self,
        codec_parameters: CodecParameters,
        parameter_sets: frozenset[bytes],
        *,
        is_extra: bool,
        may_use_cpu: bool,
    ) -> PooledDecoder | None:
        """Lends a decoder. A file's first is waited for, and an extra one may be None."""
        with self._lock:
            while True:
                has_room = self._free_bytes >= REFERENCE_PICTURES * codec_parameters.picture_bytes
                is_denied = is_extra and not self._has_more_on_nvdec(
                    codec_parameters, parameter_sets
                )
                cores = self._cores_to_lend(is_denied) if may_use_cpu else 0
                if not (has_room or self._find_idle(codec_parameters, parameter_sets, cores)):
                    cores = 0
                if cores or (self._on_nvdec < self._most_on_nvdec and not is_denied):
                    break
                if is_extra:
                    return None
                self._lock.wait()
            decoder = self._find_idle(codec_parameters, parameter_sets, cores)
            if is_extra and not (decoder or has_room):
                return None
            self._free_cores -= cores
            self._on_nvdec += not cores
            if decoder:
                self._idle.remove(decoder)
                self._lent.add(decoder)
                return decoder
            self._free_bytes -= REFERENCE_PICTURES * codec_parameters.picture_bytes
            self._made_at = self._made_at if cores else time.monotonic()
            kind = codec_parameters, parameter_sets
            spare = self._spares.take(kind) if self._spares and not cores else None
            unused = [idle for idle in self._idle if idle.codec_parameters not in self._readers]
            outdated = unused[:1] if has_room else unused
            self._idle = [idle for idle in self._idle if idle not in outdated]
        # Outside the lock, as destroying or making a decoder waits for the driver.
        for idle in outdated:
            self._destroy(idle)
        try:
            decoder = PooledDecoder(
                codec_parameters, parameter_sets, cores, self.nvdec, self._uploads, spare
            )
        except BaseException as error:
            self._release(cores, REFERENCE_PICTURES * codec_parameters.picture_bytes)
            if not isinstance(error, av.FFmpegError):
                raise
            if is_extra:
                return None
            raise SourceError(f"Cannot start a video decoder: {reason(error)}.") from None
        with self._lock:
            self._lent.add(decoder)
        return decoder

    def reserve(self, decoder: PooledDecoder, pictures: int, *, is_extra: bool) -> bool:
        """Reserves memory for more decoded pictures, and returns whether they may be decoded.

        A file's next few always may, as its producer's share covers them.
        """
        with self._lock:
            more = max(0, decoder.held + pictures - decoder.most_held)
            if not more or more * decoder.codec_parameters.picture_bytes <= self._free_bytes:
                self._free_bytes -= more * decoder.codec_parameters.picture_bytes
                decoder.most_held += more
            elif is_extra:
                return False
            decoder.held += pictures
            return True

    def collected(self, decoder: PooledDecoder, pictures: int) -> None:
        with self._lock:
            decoder.held -= pictures

    def take_back(self, decoder: PooledDecoder, *, is_reusable: bool) -> None:
        with self._lock:
            self._lent.remove(decoder)
            self._idle += [decoder] * is_reusable
        if not is_reusable:
            self._destroy(decoder)
        self._release(decoder.cores)

    def close(self) -> None:
        while self._idle:
            self._destroy(self._idle.pop())

    def _release(self, cores: int, byte_count: int = 0) -> None:
        with self._lock:
            self._free_bytes += byte_count
            self._free_cores += cores
            self._on_nvdec -= not cores
            # Any waiter can use NVDEC, but not every one the CPU.
            self._lock.notify_all() if cores else self._lock.notify()

    def _has_more_on_nvdec(
        self, codec_parameters: CodecParameters, parameter_sets: frozenset[bytes]
    ) -> bool:
        if self._find_idle(codec_parameters, parameter_sets, 0):
            return True
        if self._spares and self._spares.count((codec_parameters, parameter_sets)):
            return True
        is_due = time.monotonic() > self._made_at + _THEN_ONE_IN_S
        is_driver_busy = any(decoder.is_starting for decoder in self._lent)
        return (is_due or self._on_nvdec < self._made_soon) and not is_driver_busy

    def _cores_to_lend(self, is_denied_nvdec: bool) -> int:
        cores = min(self._cores, _THREADS_FOR_A_FEW_FILES if self.share > 1 else 1)
        # If NVDEC's decoders wait for their readers, the CPU would only add to what holds those up.
        busy = sum(decoder.is_busy for decoder in self._lent if not decoder.cores)
        is_useful = busy >= self._saturating or is_denied_nvdec
        return cores if is_useful and cores <= self._free_cores else 0

    def _find_idle(
        self, codec_parameters: CodecParameters, parameter_sets: frozenset[bytes], cores: int
    ) -> PooledDecoder | None:
        wanted = (cores, codec_parameters, parameter_sets)
        fitting = (
            d for d in self._idle if (d.cores, d.codec_parameters, d.parameter_sets) == wanted
        )
        return min(fitting, key=lambda decoder: decoder.held - decoder.most_held, default=None)

    def _destroy(self, decoder: PooledDecoder) -> None:
        decoder.close()
        pictures = REFERENCE_PICTURES + decoder.most_held
        with self._lock:
            self._free_bytes += pictures * decoder.codec_parameters.picture_bytes
