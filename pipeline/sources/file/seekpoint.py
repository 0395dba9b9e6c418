"""A keyframe at which decoding can resume, and the way to it."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import av
from av.container import InputContainer

from pipeline.errors import SourceError
from pipeline.media import recorders
from pipeline.media.packets import Packet
from pipeline.media.timing import JUMP_S, Clock

_MOST_SOUND_KEPT = 2048  # packets from before the keyframe


class PacketId(NamedTuple):
    """Recognises a packet when its file is read again."""

    pos: int | None
    size: int
    timestamp: int | None  # an edit list may use the same bytes twice

    @classmethod
    def of(cls, packet: Packet, *, is_avi: bool) -> "PacketId":
        # FFmpeg guesses the other timestamp, and may guess differently after a seek.
        return cls(packet.pos, packet.size, packet.dts if is_avi else packet.pts)


class SeekPoint(NamedTuple):
    """A keyframe, with the state that decoding the whole file has when its frame comes out."""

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
        """The sound just before the keyframe, and the keyframe. `demuxed` has not yet begun."""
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
