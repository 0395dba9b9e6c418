"""A video of only some stretches of its source, joined without gaps."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from pipeline.core.protocols import Packets, Picture
from pipeline.core.results import Frame
from pipeline.media.muxing import shifted
from pipeline.media.packets import Packet
from pipeline.sinks.video import VideoWriter

Span = tuple[float, float]


class HighlightsWriter(VideoWriter):
    """Its muxer has to encode the sound: copied packets would drift at each join."""

    def __init__(self, spans: Sequence[Span], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._spans = deque(spans)
        self._left_at: float | None = 0.0  # the time of the first picture that was left out
        # For each track while pictures are left out: the packet that may reach into the next.
        self._last: defaultdict[int, deque[Packet]] = defaultdict(lambda: deque(maxlen=1))

    def write(self, picture: Picture, frame: Frame) -> None:
        while self._spans and picture.time > self._spans[0][1]:
            self._spans.popleft()
        if not self._spans or picture.time < self._spans[0][0]:
            self._left_at = picture.time if self._left_at is None else self._left_at
            self._painter.pass_over(frame)
            return
        if self._left_at is not None:
            self.cut_s, self._left_at = self.cut_s + picture.time - self._left_at, None
            self.carry([track.pop() for track in self._last.values() if track])
        super().write(picture, frame)

    def carry(self, packets: Packets) -> None:
        sound = [p for p in packets if p.stream.type == "audio" and p.pts is not None]
        if self._left_at is None:
            super().carry([(p.stream_index, shifted(p, -self.cut_s)) for p in sound])
        else:
            for packet in sound:
                self._last[packet.stream_index].append(packet)

    def _copy(self, packets: Packets) -> None:
        self._muxer.copy_by_track(packets, 0.0)
