"""Shares decoding among a run's cameras: NVDEC first, and then idle cores."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sized
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

import av

from pipeline.gpu import captures
from pipeline.gpu.load import decoder_load
from pipeline.media import nvdec
from pipeline.runtime.host import core_count

if TYPE_CHECKING:
    from pipeline.gpu.device import Gpu

_TICK_S = 0.25
_PIXELS_A_SECOND_ON_A_CORE = 1920 * 1080 * 95  # with a margin, as a full core would lag
# CPU time to read a frame and take it through the stages. Lending that time to decoding would
# starve the stages, and the rate would fall.
_SECONDS_FOR_A_FRAME = 0.0012
_NVDEC_HAS_ROOM, _NVDEC_IS_FULL, _NVDEC_IS_SATURATED = 78, 90, 97  # percent
_CALM_S = 2.0  # after a decoder was made, which stalls every stage and is kept rare
_SLACK_CORES = 0.1  # so that one camera that comes and goes moves no other
_KEYFRAME_DECODERS = 8
# NVDEC decoders are made one by one, in up to 0.1 s each. A small stream is not worth that wait.
_SMALL_PIXELS_A_SECOND, _MANY_STREAMS = 640 * 480 * 16, 32


class Balancer:
    """Assigns each camera to NVDEC or the CPU. Cameras ask at keyframes whether to switch."""

    def __init__(self, streams: Sized) -> None:
        self.gpu: Gpu | None = None
        self._streams = streams
        self._cores = self._idle_cores = self._lent_cores = self._frames_a_second = 0.0
        self._load: Callable[[], int] | None = None
        self._has_asked_for_load = False
        self._nvdec_percent, self._measured_at = 0, -math.inf
        self._waiting, self._made_at = 0, -math.inf
        self._moved_at = self._behind_at = -math.inf
        self._lock = threading.Lock()
        self._for_keyframes = threading.Semaphore(_KEYFRAME_DECODERS)
        self._idle: OrderedDict[int, tuple[Hashable, av.VideoCodecContext]] = OrderedDict()

    def use(self, gpu: "Gpu | None", idle_cores: float) -> None:
        """Sets the GPU, and the most cores that may decode. With many cameras, fewer do."""
        self.gpu, self._idle_cores, self._cores = gpu, idle_cores, core_count()

    def add_rate(self, frames_a_second: float) -> None:
        """Adds a starting camera's frame rate to the total. It is negative for one that ends."""
        with self._lock:
            self._frames_a_second += frames_a_second

    def close(self) -> None:
        self._idle.clear()

    def is_nvdec_saturated(self) -> bool:
        """Whether NVDEC was saturated when it was last measured."""
        return self._nvdec_percent >= _NVDEC_IS_SATURATED

    def note_behind(self) -> None:
        """Records that a camera has had to skip frames."""
        self._behind_at = time.monotonic()

    def cores_for(self, pixels_a_second: float, *, is_new: bool) -> float:
        """Returns the cores lent to a camera while NVDEC is full. 0 means that NVDEC decodes."""
        if self._nvdec_load() < _NVDEC_IS_FULL or not (is_new or self._is_time_to_move()):
            return 0
        return self._lend(pixels_a_second)

    def cores_for_good(self, pixels_a_second: float) -> float:
        """Lends cores to a small stream among many, whether or not NVDEC is full."""
        is_small = pixels_a_second <= _SMALL_PIXELS_A_SECOND
        return self._lend(pixels_a_second) if is_small and len(self._streams) > _MANY_STREAMS else 0

    def calls_to_nvdec(self) -> bool:
        """Whether a camera on the CPU should move to NVDEC, as that has room or cores are short."""
        is_calm = time.monotonic() - max(self._made_at, self._behind_at) > _CALM_S
        is_free = self._nvdec_load() < _NVDEC_HAS_ROOM and not self._waiting
        is_short = self._free_cores < -_SLACK_CORES and not self._waiting
        return (is_short or (is_free and is_calm)) and self._is_time_to_move()

    def give_back(self, cores: float) -> None:
        with self._lock:
            self._lent_cores -= cores

    @contextmanager
    def making_a_decoder(self) -> Iterator[None]:
        with self._lock:
            self._waiting += 1
        try:
            with nvdec.STARTING:
                yield
        finally:
            with self._lock:
                self._waiting, self._made_at = self._waiting - 1, time.monotonic()

    @contextmanager
    def decoder_for_a_keyframe(
        self, kind: Hashable, make: Callable[[], av.VideoCodecContext]
    ) -> Iterator[av.VideoCodecContext]:
        """Lends a decoder for one keyframe.

        A keyframe needs no earlier picture, so cameras with the same format share a few decoders.
        """
        with self._for_keyframes:
            with self._lock:
                fitting = (key for key, (own, _) in reversed(self._idle.items()) if own == kind)
                idle = self._idle.pop(next(fitting, 0), None)
            decoder = idle[1] if idle else make()
            with nullcontext() if idle else captures.held_off():
                yield decoder
            with self._lock:
                self._idle[id(decoder)] = kind, decoder
                if len(self._idle) > len(self._streams) + _KEYFRAME_DECODERS:
                    self._idle.popitem(last=False)

    @property
    def _free_cores(self) -> float:
        spare = self._cores - self._frames_a_second * _SECONDS_FOR_A_FRAME
        return max(0, min(self._idle_cores, spare)) - self._lent_cores

    def _lend(self, pixels_a_second: float) -> float:
        with self._lock:
            cores = pixels_a_second / _PIXELS_A_SECOND_ON_A_CORE
            cores = cores if cores <= min(self._free_cores, 1) else 0
            self._lent_cores += cores
            return cores

    def _is_time_to_move(self) -> bool:
        """Whether a camera may switch decoders now: one at a time, as the load reading lags."""
        with self._lock:
            is_time = (now := time.monotonic()) - self._moved_at > _TICK_S
            self._moved_at = now if is_time else self._moved_at
            return is_time

    def _nvdec_load(self) -> int:
        """Returns NVDEC's load over all processes in percent, from NVML or else skipped frames."""
        now = time.monotonic()
        if self.gpu and len(self._streams) > 1 and now - self._measured_at > _TICK_S:
            self._measured_at = now
            if not self._has_asked_for_load:
                self._has_asked_for_load, self._load = True, decoder_load(self.gpu.bus_id)
            is_behind = now - self._behind_at < _CALM_S
            self._nvdec_percent = self._load() if self._load else 100 * is_behind
        return self._nvdec_percent
