"""The decoders that the files of a run borrow, piece by piece: NVDEC's, and idle cores."""

import math
import threading
import time
from collections import Counter

import av
from av.codec.hwaccel import HWAccel

from pipeline.errors import SourceError, reason
from pipeline.sources import pointers
from pipeline.sources.decoder import Decoder, Signature
from pipeline.sources.uploads import Uploads

REFERENCE_PICTURES = 20  # that a decoder keeps for itself
_TO_FILL_AN_ENGINE = 2
_THREADS_FOR_A_FEW_FILES = 3  # or a piece on the CPU holds up the NVDEC pieces behind it
# While the driver makes a decoder, all others slow down. So a file takes those that add little
# only slowly, and a short one never.
_SOON_FOR_AN_ENGINE, _THEN_ONE_IN_S = 1.5, 1.0


class Decoders:
    """A file waits its turn for one decoder, and gets more while engines and memory are left."""

    def __init__(
        self,
        nvdec: HWAccel | None,
        engines: int,
        cores: int,
        byte_count: int,
        uploads: Uploads | None = None,
    ) -> None:
        self.nvdec, self._uploads = nvdec, uploads
        self._filling = _TO_FILL_AN_ENGINE * engines
        # Some always wait for their readers.
        self._most_on_nvdec = self._filling + engines
        self._cores = self._free_cores = cores
        self._free_bytes = byte_count
        self._on_nvdec = 0
        self._made_soon, self._made_at = _SOON_FOR_AN_ENGINE * engines, 0.0
        self._lent: set[Decoder] = set()
        self._readers: Counter[Signature] = Counter()
        self._idle: list[Decoder] = []
        self._lock = threading.Condition(threading.Lock())
        pointers.can_call_directly()  # now, while no decoder waits for it

    @property
    def share(self) -> int:
        """How many pieces one file may have under way."""
        in_all = self._most_on_nvdec + self._cores // _THREADS_FOR_A_FEW_FILES
        return math.ceil(in_all / max(1, self._readers.total()))

    def enter(self, signature: Signature) -> None:
        with self._lock:
            self._readers[signature] += 1

    def leave(self, signature: Signature) -> None:
        with self._lock:
            self._readers -= Counter([signature])

    def lend(
        self,
        signature: Signature,
        parameters: frozenset[bytes],
        *,
        is_extra: bool,
        may_use_cpu: bool,
    ) -> Decoder | None:
        """None only for an extra one."""
        with self._lock:
            while True:
                has_room = self._free_bytes >= REFERENCE_PICTURES * signature.picture_bytes
                is_denied = is_extra and not self._has_more_on_nvdec(signature, parameters)
                cores = self._cores_to_lend(is_denied) if may_use_cpu else 0
                if not (has_room or self._idle_one(signature, parameters, cores)):
                    cores = 0
                if cores or (self._on_nvdec < self._most_on_nvdec and not is_denied):
                    break
                if is_extra:
                    return None
                self._lock.wait()
            decoder = self._idle_one(signature, parameters, cores)
            if is_extra and not (decoder or has_room):
                return None
            self._free_cores -= cores
            self._on_nvdec += not cores
            if decoder:
                self._idle.remove(decoder)
                self._lent.add(decoder)
                return decoder
            self._free_bytes -= REFERENCE_PICTURES * signature.picture_bytes
            self._made_at = self._made_at if cores else time.monotonic()
            unused = [idle for idle in self._idle if idle.signature not in self._readers]
            outdated = unused[:1] if has_room else unused
            self._idle = [idle for idle in self._idle if idle not in outdated]
        for idle in outdated:
            self._destroy(idle)
        try:
            decoder = Decoder(signature, parameters, cores, self.nvdec, self._uploads)
        except BaseException as error:
            self._release(cores, REFERENCE_PICTURES * signature.picture_bytes)
            if not isinstance(error, av.FFmpegError):
                raise
            if is_extra:
                return None
            raise SourceError(f"No decoder could be made: {reason(error)}.") from None
        with self._lock:
            self._lent.add(decoder)
        return decoder

    def reserve(self, decoder: Decoder, pictures: int, *, is_extra: bool) -> bool:
        """Whether that many more may wait. A file's next few may, on its producer's share."""
        with self._lock:
            more = max(0, decoder.held + pictures - decoder.most_held)
            if not more or more * decoder.signature.picture_bytes <= self._free_bytes:
                self._free_bytes -= more * decoder.signature.picture_bytes
                decoder.most_held += more
            elif is_extra:
                return False
            decoder.held += pictures
            return True

    def collected(self, decoder: Decoder, pictures: int) -> None:
        with self._lock:
            decoder.held -= pictures

    def take_back(self, decoder: Decoder, *, is_reusable: bool) -> None:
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

    def _has_more_on_nvdec(self, signature: Signature, parameters: frozenset[bytes]) -> bool:
        if self._idle_one(signature, parameters, 0):
            return True
        is_due = time.monotonic() > self._made_at + _THEN_ONE_IN_S
        is_driver_busy = any(decoder.is_starting for decoder in self._lent)
        return (is_due or self._on_nvdec < self._made_soon) and not is_driver_busy

    def _cores_to_lend(self, is_denied_nvdec: bool) -> int:
        cores = min(self._cores, _THREADS_FOR_A_FEW_FILES if self.share > 1 else 1)
        # If NVDEC's decoders wait for their readers, the CPU would only add to what holds those up.
        at_work = sum(decoder.is_at_work for decoder in self._lent if not decoder.cores)
        is_useful = at_work >= self._filling or is_denied_nvdec
        return cores if is_useful and cores <= self._free_cores else 0

    def _idle_one(
        self, signature: Signature, parameters: frozenset[bytes], cores: int
    ) -> Decoder | None:
        wanted = (cores, signature, parameters)
        fitting = (d for d in self._idle if (d.cores, d.signature, d.parameters) == wanted)
        return min(fitting, key=lambda decoder: decoder.held - decoder.most_held, default=None)

    def _destroy(self, decoder: Decoder) -> None:
        decoder.close()
        pictures = REFERENCE_PICTURES + decoder.most_held
        with self._lock:
            self._free_bytes += pictures * decoder.signature.picture_bytes
