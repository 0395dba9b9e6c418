"""Joins segments that do not fit into one track, by encoding them at the size of the first."""

from collections.abc import Callable, Sequence
from contextlib import closing

from pipeline.config.times import Zone
from pipeline.core.arrays import ArrayPicture
from pipeline.core.detections import Detections
from pipeline.core.protocols import TIME_SLACK_S, Packets
from pipeline.core.results import Frame
from pipeline.media.encoders import Encoding
from pipeline.media.muxing import Muxer
from pipeline.outputs.annotated.video import SilentSource, VideoWriter
from pipeline.outputs.recording.cards import card_for
from pipeline.outputs.recording.catalogue import Gap, Part
from pipeline.outputs.recording.joining import JoinedSound, Placed
from pipeline.render.style import Style
from pipeline.runtime.host import core_count
from pipeline.sources.file.video import VideoFile

_NOTHING = Frame("", 0, 0.0, 1, 1, Detections.empty())


class _Writer(VideoWriter):
    """It carries packets that are ready to be written."""

    def add_sound(self, pieces: Sequence[Part | Gap]) -> JoinedSound:
        return JoinedSound(self._muxer, pieces, may_copy=False)

    def _copy(self, packets: Packets) -> None:
        self._muxer.write(packets)


def encode_joined(
    pieces: Sequence[Part | Gap],
    path: str,
    encoding: Encoding,
    zone: Zone,
    advance: Callable[[int], None],
    on_fault: Callable[[str], None],
) -> list[Placed]:
    first = next(_opened(piece) for piece in pieces if isinstance(piece, Part))
    source, style = SilentSource.like(first, first.first), Style(parts=frozenset())
    placed, end = [], 0.0
    with closing(_Writer(lambda: Muxer(path), source, encoding, style, core_count())) as writer:
        sound = writer.add_sound(pieces)
        for piece in pieces:
            if isinstance(piece, Gap):
                card = card_for(piece, zone, first.first.size)
                for time in piece.card_times:
                    writer.write(ArrayPicture(card, end + time), _NOTHING)
                placed.append(Placed(piece, end, end + piece.card_s))
            else:
                placed.append(_encode(piece, end, writer, sound, advance, on_fault))
            end = placed[-1].end
        writer.carry(sound.take(None))
    return placed


def _opened(part: Part) -> VideoFile:
    return VideoFile(str(part.segment.path), part.segment.path.name)


def _encode(
    part: Part,
    start: float,
    writer: _Writer,
    sound: JoinedSound,
    advance: Callable[[int], None],
    on_fault: Callable[[str], None],
) -> Placed:
    source, offset, end = _opened(part), None, start
    source.use(None, core_count())
    source.seek(part.since_s)
    source.stop_at(part.until_s)
    with source.open_header()[0] as header:
        sound.follow(header)
        track = next((stream.index for stream in header.streams.audio), None)
    packets: Packets = []

    def carry_sound() -> None:
        own = (packet for packet in packets if packet.stream_index == track)
        writer.carry([made for packet in own for made in sound.take(packet, offset or 0.0)])
        packets.clear()

    with closing(source.pictures(on_fault, packets.extend)) as pictures:
        for picture in pictures:
            if picture.time >= part.until_s - TIME_SLACK_S:
                break
            offset = start - picture.time if offset is None else offset
            carry_sound()
            picture.time += offset
            writer.write(picture, _NOTHING)
            end = picture.time + part.segment.period
            advance(1)
    carry_sound()
    return Placed(part, start, end, start - part.since_s if offset is None else offset)
