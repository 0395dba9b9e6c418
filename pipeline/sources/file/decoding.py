"""One pass over a video: every frame that can be decoded, and a note of what could not."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from copy import copy
from fractions import Fraction
from functools import partial
from itertools import dropwhile
from typing import NamedTuple

import av
from av.container import InputContainer

from pipeline.core.sampling import Sampling
from pipeline.errors import SourceError, reason
from pipeline.gpu import captures
from pipeline.media import nal, native, recorders
from pipeline.media.containers import Unseekable, fraction, is_bare
from pipeline.media.packets import Packet
from pipeline.media.timing import JUMP_S, Clock, TimestampFiller
from pipeline.media.uploads import DeviceCopy
from pipeline.sources.file.damage import Damage, PacketAudit
from pipeline.sources.file.passthrough import Passthrough
from pipeline.sources.file.thinning import IndexedKeyframes, Keyframes, PacketFilter, UnwantedFrames
from pipeline.sources.pacing import Pacer, PacketGate
from pipeline.sources.parallel.decoder import ParallelDecoder
from pipeline.sources.parallel.pool import DecoderPool

_SOUND_LAG_PACKETS = 120  # of video: how far behind its pictures a file may store their sound
_MOST_FLAGGED = 64  # more than a decoder holds back
_MOST_SOUND_KEPT = 2048  # packets from before the keyframe


class PacketId(NamedTuple):
    """Identifies a packet when its file is read again."""

    pos: int | None
    size: int
    timestamp: int | None  # an edit list may use the same bytes twice

    @classmethod
    def of(cls, packet: Packet, *, is_avi: bool) -> "PacketId":
        # FFmpeg guesses the other timestamp, and may guess differently after a seek.
        return cls(packet.pos, packet.size, packet.dts if is_avi else packet.pts)


class SeekPoint(NamedTuple):
    """A keyframe to resume at, with the state that a decode from the start would have there."""

    keyframe: PacketId
    timestamp: int  # of its frame
    frames_before: int
    packets_before: int
    clock: Clock  # at the frame before
    avi_delay: int | None
    # Where the demuxer jumps to: a little earlier, since a file may store sound ahead of its
    # pictures. With neither, it reads from the start.
    jump_timestamp: int | None = None
    jump_byte: int | None = None

    def reach(self, stream: av.VideoStream, demuxed: Iterator[Packet]) -> list[Packet]:
        """Seeks to the keyframe, and returns the sound packets before it and then the keyframe.

        `demuxed` must not have been read yet.
        """
        container = stream.container
        assert isinstance(container, InputContainer)
        with suppress(av.FFmpegError):  # then reading on gets there
            if self.jump_byte is not None:
                container.seek(self.jump_byte, unsupported_byte_offset=True)
            elif self.jump_timestamp is not None and recorders.can_jump(stream):
                container.seek(self.jump_timestamp, stream=stream)
        return self._read_to_keyframe(stream, demuxed)

    def _read_to_keyframe(self, stream: av.VideoStream, demuxed: Iterator[Packet]) -> list[Packet]:
        is_avi = stream.container.format.name == "avi"
        sound: deque[Packet] = deque(maxlen=_MOST_SOUND_KEPT)
        last_dts: dict[int, int] = {}
        for packet in demuxed:
            index = packet.stream_index
            if index == stream.index and PacketId.of(packet, is_avi=is_avi) == self.keyframe:
                return [*sound, packet]
            if packet.dts is not None:
                if (last_dts.get(index, packet.dts) - packet.dts) * packet.time_base > JUMP_S:
                    sound.clear()  # it belongs to an earlier recording, with other timestamps
                last_dts[index] = packet.dts
            if packet.stream.type == "audio":
                sound.append(packet)
        name = stream.container.name.removeprefix("file:")
        raise SourceError(f"{name} changed while it was read. Run it again.")


class FileDecoder:
    """Demuxes and decodes an open file once, timing its frames and noting its damage."""

    def __init__(
        self,
        origin: str | Unseekable,
        container: InputContainer,
        stream: av.VideoStream,
        rate: Fraction,
        on_packets: Callable[[list[Packet]], None] | None = None,
        seek_point: SeekPoint | None = None,
    ) -> None:
        self._origin = origin
        self.container = container
        self.stream = stream
        self.damage = Damage()
        self.frame_count = 0
        self._last_duration = 0  # of a frame, in ticks
        self.is_cut_off = False  # by the system, and not by what the file holds
        self._time_base = fraction(stream.time_base) or 1 / rate
        self.clock = copy(seek_point.clock) if seek_point else Clock(self._time_base, rate)
        self.passthrough = Passthrough(self.clock, on_packets) if on_packets else None
        # AVI tells only when a frame is decoded, and a bare stream not even that.
        self._is_bare = is_bare(container)
        self._is_avi = container.format.name == "avi"
        self._filler = TimestampFiller() if on_packets and (self._is_bare or self._is_avi) else None
        self._audit = PacketAudit(self.damage, stream, self.clock)
        sound = container.streams.audio if on_packets else ()
        self._streams = list(container.streams) if self._audit.needs_all else [stream, *sound]
        self._seek_point = seek_point
        # Until the keyframe that was sought comes out: its timestamp.
        self._awaited = seek_point.timestamp if seek_point else None
        self._packets = self._prepared(native.demux(container, self._streams))
        self._thinner: PacketFilter | None = None
        self._picks_keyframes = False  # after decoding all
        self._units: nal.UnitReader | None = None  # of keyframes that are decoded alone
        self._flagged: deque[int | None] = deque(maxlen=_MOST_FLAGGED)  # keyframes' timestamps
        self._left_out = 0
        self.left_out: deque[int] = deque()  # frames skipped before each one, and after the last
        self.decoder: av.VideoCodecContext | ParallelDecoder = stream.codec_context
        if stream.codec_context.is_hwaccel:
            captures.keep_decoder(self.decoder)
        self._avi_start: int | None = None
        self.avi_delay = seek_point.avi_delay if seek_point else None
        self._rate = rate
        self._pacing: tuple[Pacer, PacketGate] | None = None
        self._paced_from = -math.inf

    def pace(self, gate: PacketGate, stopping: threading.Event, start: float) -> None:
        """Decode each packet only when it is due, as if a camera sent it from `start` on."""
        self._pacing = Pacer(self._time_base, self._rate, stopping), gate
        self._paced_from = start

    def thin_out(
        self, sampling: Sampling, span_s: tuple[float, float], *, is_gradual: bool
    ) -> None:
        """Decode only what `sampling` needs. Call it before `decode_in_parallel` and `frames`."""
        stream, awaited = self.stream, self._awaited
        path = self._origin if isinstance(self._origin, str) else None
        if not sampling.keyframes:
            if UnwantedFrames.can_thin(stream):
                self._thinner = UnwantedFrames(stream, awaited, sampling, self.clock, span_s)
        elif is_gradual or self._filler:  # the filler times copied packets by every picture
            self._picks_keyframes = True
        elif path and not self.passthrough and (table := IndexedKeyframes.table_of(stream, path)):
            self._thinner = IndexedKeyframes(stream, table)
        else:
            self._thinner = Keyframes(stream, awaited)
        if self._thinner:
            self._packets = self._thinner.mark(self._packets)
        if self._is_keyframes_only:
            codec = stream.codec_context
            codec.thread_type = "SLICE"
            self._units = nal.UnitReader("h264", codec.extradata) if codec.name == "h264" else None

    def decode_in_parallel(self, pool: DecoderPool, picture_bytes: int) -> ParallelDecoder:
        """Decode on the pool's decoders from here on. Call it before `frames`."""
        packets = self._prepared(native.demux_in_bulk(self.container, self._streams))
        thinner = self._thinner
        self.decoder = parallel = ParallelDecoder(
            self.stream,
            thinner.mark(packets) if thinner else packets,
            pool,
            picture_bytes,
            thinner.is_skipped if thinner else lambda _: False,
            is_keyframes_only=self._is_keyframes_only,
        )
        self._packets = parallel.packets
        return parallel

    def uploaded(self, frame: av.VideoFrame) -> DeviceCopy | None:
        """Returns the frame's copy on the GPU, if a CPU decoder has uploaded one."""
        return (
            self.decoder.uploaded.pop(frame, None)
            if isinstance(self.decoder, ParallelDecoder)
            else None
        )

    @property
    def last_frame_s(self) -> float:
        """How long the file shows the latest frame, or 0 if that is no longer than usual."""
        seconds = float((self._last_duration or 0) * self._time_base)
        return seconds if seconds > 1.5 * self.clock.period else 0.0

    def close(self) -> None:
        with self.container:
            if isinstance(self.decoder, ParallelDecoder):
                self.decoder.close()

    def frames(self) -> Iterator[tuple[av.VideoFrame, float]]:
        """Yields the frames in display order, each with its time."""
        index = self.stream.index
        try:
            for packet in self._packets:
                if not packet.size:
                    continue
                self._audit.see(packet)
                if packet.stream_index != index:
                    self._pass_sound(packet)
                elif self._thinner and self._thinner.takes_out(packet):
                    if self.passthrough:
                        self.passthrough.hold(packet)
                elif self._wait_until_due(packet):
                    yield from self._decode(packet)
        except av.FFmpegError as error:
            self.is_cut_off = isinstance(error, OSError)
            self.damage.note(f"reading ended early: {reason(error)}", time=self._now)
        yield from self._decode(None)
        if self._thinner:
            self._count_left_out(None)
            if self._thinner.unread:
                self._audit.skip(self._thinner.unread)
        self.left_out.append(self._left_out)
        self._audit.close(self.frame_count)

    def finish_early(self, until: float, *, read_on: bool) -> None:
        """Hand on the packets that belong to the pictures before `until`."""
        if self.passthrough is None:
            return
        self._pass_filled(at_end=True)
        video_packets = 0
        with suppress(av.FFmpegError):
            for packet in self._packets if read_on and self.container.streams.audio else ():
                if packet.stream_index == self.stream.index:
                    video_packets += 1
                elif packet.size:
                    self._pass_sound(packet)
                if video_packets == _SOUND_LAG_PACKETS:
                    break
        self.passthrough.release(until)

    def _prepared(self, demuxed: Iterator[Packet]) -> Iterator[Packet]:
        """Corrects the demuxer's packets, and starts them at the seek point."""
        demuxed = recorders.corrected(demuxed, self.stream, self._origin)
        return self._packets_after(self._seek_point, demuxed) if self._seek_point else demuxed

    def _packets_after(self, point: SeekPoint, demuxed: Iterator[Packet]) -> Iterator[Packet]:
        entries = self.stream.index_entries
        is_listed = len(entries) > point.packets_before
        *sound, keyframe = point.reach(self.stream, demuxed)
        # An index that grows as fragments are read has no entries for those that a jump passed.
        before = point.packets_before if is_listed else entries.search_timestamp(keyframe.dts or 0)
        self._audit.skip(before)
        yield from (*sound, keyframe)
        yield from demuxed

    def _without_leading(self, frames: list[av.VideoFrame], awaited: int) -> list[av.VideoFrame]:
        """Drops an open GOP's leading frames, which refer to pictures that a seek has skipped."""

        def is_leading(frame: av.VideoFrame) -> bool:
            return (timestamp := self.timestamp(frame)) is None or timestamp < awaited

        frames = list(dropwhile(is_leading, frames))
        self._awaited = None if frames else awaited
        return frames

    @property
    def _now(self) -> float:
        return max(0, self.clock.time)

    def _wait_until_due(self, packet: Packet) -> bool:
        """Waits until a paced packet is due. False if it is dropped, to catch up."""
        if self._pacing is None or not self.frame_count or self.clock.time < self._paced_from:
            return True
        pacer, gate = self._pacing
        due = pacer.wait_for(packet)
        if gate.admit(packet, due, self.stream.codec_context):
            return True
        if self._is_bare:
            self.clock.advance(None)
        return False

    def _decode(self, packet: Packet | None) -> Iterator[tuple[av.VideoFrame, float]]:
        if packet is not None:
            if self._avi_start is None and packet.is_keyframe:
                self._avi_start = packet.dts
            if self._filler:
                self._filler.number(packet)
            if self._picks_keyframes and packet.is_keyframe:
                packet.pts = (packet.dts or self.frame_count) if packet.pts is None else packet.pts
                self._flagged.append(packet.pts)
        frames, lost = self._send_packet(packet)
        if packet and self._units and self._units.starts_a_gradual_refresh(packet):
            self.damage.note("{frames} could not be decoded with --keyframes", 1)
        if lost:
            self.damage.note("{frames} could not be decoded", lost, self._now)
            self._audit.forget_last()
        if packet is not None and self.passthrough and not self._filler:
            self.passthrough.hold(packet)
        if self._awaited is not None:
            frames = self._without_leading(frames, self._awaited)
        for frame in frames:
            if self._thinner and frame.pts is not None:
                self._count_left_out(frame.pts)
            time = self.clock.advance(self.timestamp(frame))
            if frame.is_corrupt:
                self.damage.note("{frames} decoded with errors", time=time)
            if self._filler:
                self._filler.shown(frame.pts, round((self.clock.origin + time) / self._time_base))
            self.frame_count += 1
            self._last_duration = frame.duration
            if self._picks_keyframes and not (frame.key_frame or frame.pts in self._flagged):
                self._left_out += 1
                continue
            if self._thinner or self._picks_keyframes:
                self.left_out.append(self._left_out)
                self._left_out = 0
            yield frame, time
        self._pass_filled(at_end=packet is None)

    def _count_left_out(self, timestamp: int | None) -> None:
        assert self._thinner
        count = self._thinner.catch_up(timestamp, self.clock)
        self._left_out, self.frame_count = self._left_out + count, self.frame_count + count

    @property
    def _is_keyframes_only(self) -> bool:
        return bool(self._thinner and self._thinner.is_keyframes_only)

    def _send_packet(self, packet: Packet | None) -> native.Outcome:
        if isinstance(self.decoder, ParallelDecoder):
            return self.decoder.decode(packet)
        is_starting = not self.frame_count and self.decoder.is_hwaccel
        with captures.held_off() if is_starting else nullcontext():
            if packet and self._is_keyframes_only:
                decode = partial(native.decode_each, self.decoder)
                return native.decode_alone(self.decoder, decode, packet)
            return native.decode_one(self.decoder, packet)

    def _pass_filled(self, *, at_end: bool) -> None:
        if self._filler and self.passthrough:
            for packet in self._filler.filled(at_end=at_end):
                self.passthrough.hold(packet)

    def _pass_sound(self, packet: Packet) -> None:
        if self.passthrough and packet.stream.type == "audio":
            self.passthrough.hold(packet)

    def timestamp(self, frame: av.VideoFrame) -> int | None:
        """When a frame is shown, in the stream's time base."""
        if not self._is_avi or self._is_keyframes_only:
            return None if self._is_bare else frame.pts
        if frame.dts is None:
            return None
        # That is the time of the packet that let the frame out, some frames after its own.
        if self.avi_delay is None:
            self.avi_delay = 0 if self._avi_start is None else frame.dts - self._avi_start
        return frame.dts - self.avi_delay
