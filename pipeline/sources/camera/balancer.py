"""Shares decoding among a run's cameras: NVDEC first, then idle cores, and then less of each."""

import math
import statistics
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import av

from pipeline.gpu.load import decoder_load
from pipeline.media import nvdec
from pipeline.runtime.statistics import StreamStatistics

if TYPE_CHECKING:
    from pipeline.gpu.device import Gpu

_TICK_S = 0.25
_PIXELS_A_SECOND_ON_A_CORE = 1920 * 1080 * 95  # with a margin, as a full core would lag
_NVDEC_HAS_ROOM, _NVDEC_IS_FULL = 78, 90  # percent
_FAR_BEHIND_S, _CROWDED_S = 0.3, 0.003
# While the driver makes a decoder, every stage stalls. That is no overload, and is kept rare.
_SETTLES_S, _CALM_S = 1.0, 2.0
_CROWD = 16  # cameras
_LEAST_SHARE = 0.1
_KEYFRAME_DECODERS = 8


class Balancer:
    """Cameras tell it how long their packets have waited, and take turns to run its decisions."""

    def __init__(self, streams: Mapping[str, StreamStatistics]) -> None:
        self.gpu: Gpu | None = None
        self.share = 1.0  # of each GOP that is decoded
        self._streams = streams
        self._free_cores = 0.0
        self._load: Callable[[], int] | None = None
        self._has_asked_for_load = False
        self._nvdec_percent, self._may_move = 0, False
        self._lags: deque[float] = deque(maxlen=4096)
        self._dropped, self._next_tick = 0, 0.0
        self._waiting, self._made_at, self._troubled_at = 0, -math.inf, -math.inf
        self._lock, self._ticking = threading.Lock(), threading.Lock()
        self._for_keyframes = threading.Semaphore(_KEYFRAME_DECODERS)
        self._idle: OrderedDict[int, tuple[Hashable, av.VideoCodecContext]] = OrderedDict()

    @property
    def is_crowded(self) -> bool:
        """Whether the cameras' threads are so many that they may keep the GIL from the stages."""
        return len(self._streams) >= _CROWD

    def use(self, gpu: "Gpu | None", idle_cores: int) -> None:
        self.gpu, self._free_cores = gpu, idle_cores

    def close(self) -> None:
        self._idle.clear()

    def note(self, arrived: float) -> None:
        """Of a packet that is about to be decoded."""
        now = time.monotonic()
        self._lags.append(now - arrived)
        if now > self._next_tick and self._ticking.acquire(blocking=False):
            try:
                self._next_tick = now + _TICK_S
                self._decide()
            finally:
                self._ticking.release()

    def cores_to_move_to(self, pixels_a_second: float) -> float:
        """For a camera on NVDEC. With 0, it stays."""
        if self._nvdec_percent < _NVDEC_IS_FULL or not self._is_time_to_move():
            return 0
        return self._take_cores(pixels_a_second)

    def calls_to_nvdec(self) -> bool:
        """For a camera on cores."""
        is_free = self._nvdec_percent < _NVDEC_HAS_ROOM and not self._waiting
        is_calm = time.monotonic() - max(self._made_at, self._troubled_at) > _CALM_S
        return is_free and is_calm and self._is_time_to_move()

    def give_back(self, cores: float) -> None:
        with self._lock:
            self._free_cores += cores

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
        """A keyframe needs no earlier picture, so cameras of one kind share a few decoders."""
        with self._for_keyframes:
            with self._lock:
                fitting = (key for key, (own, _) in reversed(self._idle.items()) if own == kind)
                idle = self._idle.pop(next(fitting, 0), None)
            decoder = idle[1] if idle else make()
            yield decoder
            with self._lock:
                self._idle[id(decoder)] = kind, decoder
                is_crowded = len(self._idle) > len(self._streams) + _KEYFRAME_DECODERS
                oldest = self._idle.popitem(last=False) if is_crowded else None
            del oldest  # outside the lock, as that waits for the driver

    def _take_cores(self, pixels_a_second: float) -> float:
        with self._lock:
            cores = pixels_a_second / _PIXELS_A_SECOND_ON_A_CORE
            cores = cores if cores <= min(self._free_cores, 1) else 0
            self._free_cores -= cores
            return cores

    def _is_time_to_move(self) -> bool:
        """One camera at a time, as the load shows a move only later."""
        with self._lock:
            may_move, self._may_move = self._may_move, False
            return may_move

    def _decide(self) -> None:
        lags = [self._lags.popleft() for _ in range(len(self._lags))]
        streams, lag = list(self._streams.values()), statistics.median(lags or [0])
        before, self._dropped = self._dropped, sum(stream.dropped for stream in streams)
        is_wasted = self._dropped - before > 0.03 * len(lags) and self.is_crowded
        is_settled = not self._waiting and time.monotonic() - self._made_at > _SETTLES_S
        if len(streams) > 1 and (lag > _FAR_BEHIND_S or (lag > _CROWDED_S and is_wasted)):
            self.share = max(_LEAST_SHARE, 0.96 * self.share) if is_settled else self.share
            self._troubled_at = time.monotonic()
        else:
            self.share = min(1, self.share + 0.02)
        if self.gpu and len(streams) > 1 and not self._has_asked_for_load:
            self._has_asked_for_load, self._load = True, decoder_load(self.gpu.bus_id)
        self._nvdec_percent = self._load() if self._load else 100 * (self.share < 1)
        self._may_move = True
