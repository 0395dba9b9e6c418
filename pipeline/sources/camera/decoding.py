"""Decodes the packets of one camera connection, on NVDEC or the CPU."""

import logging
import math
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import av

from pipeline.gpu import captures
from pipeline.media import nal, native, nvdec
from pipeline.media.layouts import Orientation, orientation_of
from pipeline.media.packet_queues import Arrival
from pipeline.media.packets import Packet
from pipeline.runtime.statistics import StreamStatistics
from pipeline.sources.camera.balancer import Balancer
from pipeline.sources.camera.connection import Connection, ConnectionLostError
from pipeline.sources.pacing import PacketGate, use_threads
from pipeline.sources.parallel.segments import CutScanner

log = logging.getLogger(__name__)

_MOST_REPLAYED = 64  # packets
_LONGEST_WITHOUT_PICTURE_S = 60.0  # while packets go into the decoder
_LONGEST_GOP_S, _LONG_GOP_S = 600.0, 10.0
_FRESH_S = 0.4
_MOST_AT_ONCE = 17  # frames that one packet may let out

Frames = list[av.VideoFrame]


class CameraDecoder:
    """Decodes one connection. The CPU takes the first picture, which shows whether NVDEC suits."""

    def __init__(
        self,
        connection: Connection,
        stats: StreamStatistics,
        balancer: Balancer,
        threads: int,
        is_stopping: Callable[[], bool],
        seen: deque[int],
        *,
        wants_keyframes: bool,
    ) -> None:
        """`seen` holds hashes of the camera's latest packets, and is shared between connections."""
        self.video = connection.video()
        self.gate = PacketGate(stats.health.pass_over, connection.keyframe_at)
        self.orientation = Orientation()
        self.why_on_cpu: str | None = None
        self.left_out: deque[int] = deque()  # frames skipped before each decoded keyframe
        self._connection, self._stats, self._balancer = connection, stats, balancer
        self._is_stopping, self._seen = is_stopping, seen
        self.decoder = self.video.decoder
        self._bulk: native.BulkDecoder | None = None
        self._cuts: CutScanner | None = None  # set if it may move between NVDEC and the CPU
        self._cores = self._pixels_a_second = 0.0  # cores are borrowed only in place of NVDEC
        self._rate = 0.0  # in frames a second, as the balancer was told
        self._shares_decoders = self._waits_for_fresh = False
        self._passed, self._wants_keyframes = 0, wants_keyframes
        self._is_gradual = False  # it uses intra refresh, so no packet can be left out
        name = self.decoder.name
        self._units = nal.UnitReader(name, self.video.extradata) if name in nal.CODECS else None
        # The packets up to the first picture, which NVDEC decodes again if it takes over.
        self._start: list[Packet] | None = []
        self._admitted_at, self._has_told_of_wait = time.monotonic(), False
        self._waits_since = math.inf  # since when admitted packets have given no picture
        self._flagged: deque[int | None] = deque(maxlen=_MOST_AT_ONCE)  # keyframes' timestamps
        use_threads(self.decoder, 1 if wants_keyframes else threads)

    def frames(self) -> Iterator[av.VideoFrame]:
        while (arrivals := self._next_packets()) and not self._is_stopping():
            for packet, arrived, decoded in arrivals:
                if decoded:
                    self.gate.note(packet, arrived)
                    frames = self._checked(decoded)
                elif self._admits(packet, arrived):
                    frames = self._frames_of(packet)
                else:
                    self._check_the_wait_for_a_keyframe(arrived)
                    continue
                self._admitted_at = arrived
                self._waits_since = math.inf if frames else min(self._waits_since, arrived)
                is_barren = arrived - self._waits_since > _LONGEST_WITHOUT_PICTURE_S
                if is_barren and not self.video.is_finite:
                    raise ConnectionLostError("it sends video that cannot be decoded")
                yield from self._wanted(frames)
        if not (self._is_stopping() or self._wants_keyframes):
            yield from self._decode(None)

    def close(self) -> None:
        self._give_cores_back()
        self._balancer.add_rate(-self._rate)
        self._rate = 0

    def _give_cores_back(self) -> None:
        self._balancer.give_back(self._cores)
        self._cores = 0

    @property
    def _is_keyframes_only(self) -> bool:
        return self._wants_keyframes and not self._is_gradual

    def _next_packets(self) -> list[Arrival]:
        needs_a_keyframe = self._start == [] or self._waits_for_fresh or self.gate.is_behind
        if needs_a_keyframe or self._is_keyframes_only:
            return self._connection.next_packets(skips=True)
        decoder = self._bulk if self._start is None else None
        return self._connection.next_packets(decoder=decoder, most_lag_s=self.gate.most_lag_s)

    def _frames_of(self, packet: Packet) -> Frames:
        if packet.is_keyframe:
            self._flagged.append(packet.pts)
        if (start := self._start) is None:
            return self._go_on(packet)
        is_fresh = packet.is_keyframe and len(start) > _MOST_REPLAYED // 2
        self._start = start = [packet] if is_fresh else [*start[-_MOST_REPLAYED:], packet]
        if frames := self._decode(packet):
            frames, self._start = self._choose_decoder(frames, start), None
        return frames

    def _wanted(self, frames: Frames) -> Iterator[av.VideoFrame]:
        for frame in frames:
            if frame.format.name == "cuda" and nvdec.why_unsuited(self.decoder.name, frame):
                frame = frame.reformat(format="yuv420p")
            if self._wants_keyframes:
                # With intra refresh all are decoded, and a cycle's first stands for its keyframe.
                if self._is_gradual and not (frame.key_frame or frame.pts in self._flagged):
                    self._passed += 1
                    continue
                self.left_out.append(self._passed)
                self._passed = 0
            yield frame

    def _admits(self, packet: Packet, arrived: float) -> bool:
        if self.video.is_segmented and self._is_replayed(packet, is_at_start=self._start == []):
            return False
        if packet.is_keyframe and self._units and not self._is_gradual:
            self._is_gradual = self._units.starts_a_gradual_refresh(packet)
        if self._is_keyframes_only and not packet.is_keyframe:
            self._passed += self._start is None
            return False
        # A connection starts wherever the camera happens to be.
        if (self._start == [] or self._waits_for_fresh) and not packet.is_keyframe:
            return False
        if self.video.is_finite:
            return True
        if self._waits_for_fresh and time.monotonic() - arrived > _FRESH_S:
            return False
        self._waits_for_fresh = False
        if not (is_admitted := self.gate.admit(packet, arrived, self.decoder)):
            self._balancer.note_behind()
        return is_admitted

    def _check_the_wait_for_a_keyframe(self, now: float) -> None:
        waited_s = now - self._admitted_at
        if waited_s > _LONGEST_GOP_S and not self.video.is_finite:
            raise ConnectionLostError(f"it sent no keyframe for {_LONGEST_GOP_S:g} s")
        if waited_s > _LONG_GOP_S and self._start == [] and not self._has_told_of_wait:
            self._has_told_of_wait = True
            log.info("%s is connected, and starts with its next keyframe.", self._stats.name)

    def _is_replayed(self, packet: Packet, *, is_at_start: bool) -> bool:
        """Whether an earlier connection has already delivered this packet.

        A web server goes on offering the last segments of a camera that has died.
        """
        mark = hash((packet.dts, packet.size, zlib.crc32(memoryview(packet))))
        if is_at_start and mark in self._seen:
            return True
        self._seen.append(mark)
        return False

    def _choose_decoder(self, frames: Frames, start: list[Packet]) -> Frames:
        self.orientation, codec = orientation_of(frames[0], self.video.crop), self.decoder.name
        self._use(self.decoder)
        if not self._balancer.gpu:
            return frames
        self._rate = 0 if self._is_keyframes_only else float(self.video.rate)
        self._balancer.add_rate(self._rate)
        self.why_on_cpu = nvdec.why_unsuited(codec, frames[0])
        if codec not in nal.CODECS or not start[0].is_keyframe:
            self.why_on_cpu = "NVDEC is used only for H.264 or HEVC cameras that send keyframes"
        self._shares_decoders = self._is_keyframes_only and not self.why_on_cpu
        if self.why_on_cpu or self._shares_decoders:
            return frames
        self._pixels_a_second = frames[0].width * frames[0].height * self._rate
        self._cores = self._balancer.cores_for_good(self._pixels_a_second)
        if self._cores:
            return frames
        cuts = CutScanner(codec, self.decoder.extradata)
        if (entry := cuts.entry_at(start[0])) and entry.is_idr and not self.video.is_finite:
            self._cuts = cuts
        began = time.monotonic()
        again = self._start_nvdec(start, is_new=True)
        if time.monotonic() - began < _FRESH_S or self.video.is_finite:
            return frames if again is None else again
        # It has waited in line. Its stream begins at the next keyframe, and not with a backlog.
        self.decoder.flush_buffers()
        self._waits_for_fresh = True
        return []

    def _start_nvdec(self, packets: list[Packet], *, is_new: bool = False) -> Frames | None:
        """Decodes the packets with NVDEC. None if it refuses, or is full while cores are idle."""
        with self._balancer.making_a_decoder():
            if self._is_stopping():
                return []
            if is_new and self._cuts:  # only now, as those ahead in the line may have filled it
                self._cores = self._balancer.cores_for(self._pixels_a_second, is_new=True)
                if self._cores:
                    return None
            with suppress(av.FFmpegError):
                decoder = self._new_decoder(on_nvdec=True)
                with captures.held_off():
                    frames = [frame for packet in packets for frame in decoder.decode(packet)]
                if all(frame.format.name == "cuda" for frame in frames):
                    self._use(decoder)
                    return frames
        self.why_on_cpu, self._cuts = nvdec.REFUSED, None
        return None

    def _go_on(self, packet: Packet) -> Frames:
        """Decodes a packet, after switching between NVDEC and the CPU if the balancer asks.

        A decoder can be changed only where no later picture refers to an earlier one.
        """
        entry = self._cuts.entry_at(packet) if self._cuts and packet.is_keyframe else None
        if entry and entry.is_idr:
            before = self.decoder
            if self._cores and self._balancer.calls_to_nvdec():
                if (frames := self._start_nvdec([packet])) is not None:
                    self._give_cores_back()
                    return native.decode_one(before, None)[0] + frames
            elif not self._cores and (
                cores := self._balancer.cores_for(self._pixels_a_second, is_new=False)
            ):
                self._cores = cores
                self._use(self._new_decoder(on_nvdec=False))
                return native.decode_one(before, None)[0] + self._decode(packet)
        return self._decode(packet)

    def _new_decoder(self, *, on_nvdec: bool) -> av.VideoCodecContext:
        gpu = self._balancer.gpu
        accelerator = nvdec.accelerator(gpu.index) if gpu and on_nvdec else None
        decoder = av.CodecContext.create(self.decoder.name, "r", accelerator)
        assert isinstance(decoder, av.VideoCodecContext)
        decoder.extradata, decoder.thread_count = self.video.extradata, 1
        if accelerator:
            captures.keep_decoder(decoder)
        return decoder

    def _use(self, decoder: av.VideoCodecContext) -> None:
        self.decoder = decoder
        can_be_direct = native.can_call_directly() and not self._is_keyframes_only
        self._bulk = native.BulkDecoder(decoder, _MOST_AT_ONCE) if can_be_direct else None

    def _decode(self, packet: Packet | None) -> Frames:
        if packet and self._is_keyframes_only:
            return self._checked(self._decode_keyframe(packet))
        if packet and self._bulk:
            return self._checked(self._bulk.decode([packet])[0])
        return self._checked(native.decode_one(self.decoder, packet))

    def _checked(self, outcome: native.Outcome) -> Frames:
        (frames, lost), stats = outcome, self._stats
        note = stats.error if self.video.is_finite else stats.note
        if lost:
            note(f"A frame of {self._stats.name} could not be decoded.")
        if any(frame.is_corrupt for frame in frames):
            note(f"A frame of {self._stats.name} was decoded with errors.")
        return frames

    def _decode_keyframe(self, packet: Packet) -> native.Outcome:
        if not self._shares_decoders:
            return native.decode_alone(
                self.decoder, partial(native.decode_each, self.decoder), packet
            )
        name, extradata = self.decoder.name, self.video.extradata
        kind = (name, extradata, nal.UnitReader(name, extradata).kind_of(packet).parameter_sets)
        make = partial(self._new_decoder, on_nvdec=True)
        with self._balancer.decoder_for_a_keyframe(kind, make) as decoder:
            return native.decode_alone(decoder, partial(native.decode_each, decoder), packet)
