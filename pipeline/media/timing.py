"""When each picture is shown."""

from collections import deque
from fractions import Fraction

from pipeline.media.packets import Packet

DEFAULT_RATE = Fraction(25)
# A timestamp that goes back further starts a new timeline, as in recordings that were joined.
JUMP_S = 0.5
_LONGEST_DECODER_DELAY = 64  # packets


class Clock:
    """Seconds from the first picture, always rising. The rate stands in for missing timestamps."""

    def __init__(self, time_base: Fraction, rate: Fraction) -> None:
        self.period = float(1 / rate)
        self.time = -self.period
        self.origin = 0.0  # the timestamp, in seconds, that the current timeline has for time 0
        self.timelines = 0
        self._tick = float(time_base)

    def advance(self, timestamp: int | None) -> float:
        expected = self.time + self.period
        seconds = self.origin + expected if timestamp is None else timestamp * self._tick
        if not self.timelines or seconds - self.origin < self.time - JUMP_S:
            self.origin = seconds - expected
            self.timelines += 1
        # Half a step lets the timestamps catch up after a repeated one.
        is_later = seconds - self.origin > self.time
        self.time = seconds - self.origin if is_later else self.time + self.period / 2
        return self.time


class TimestampFiller:
    """Gives timestamps to video packets that have none, from the pictures they decode to.

    A packet's number travels through the decoder in place of its timestamp.
    """

    def __init__(self) -> None:
        self._count = 0
        self._waiting: deque[tuple[int, Packet]] = deque()
        self._timestamps: dict[int, int] = {}
        self._latest = -1

    def number(self, packet: Packet) -> None:
        packet.pts = self._count
        self._waiting.append((self._count, packet))
        self._count += 1

    def shown(self, number: int | None, timestamp: int) -> None:
        self._latest = timestamp
        if number is not None and self._waiting and number >= self._waiting[0][0]:
            self._timestamps[number] = timestamp

    def filled(self, *, at_end: bool = False) -> list[Packet]:
        """In decoding order. At the end, that includes all that the pictures shown depend on."""
        packets = []
        while self._waiting and (
            self._waiting[0][0] in self._timestamps
            or len(self._waiting) > _LONGEST_DECODER_DELAY
            or (at_end and self._timestamps)
        ):
            number, packet = self._waiting.popleft()
            packet.dts = min(self._timestamps.values(), default=self._latest)
            packet.pts = self._timestamps.pop(number, self._latest + 1 if at_end else packet.dts)
            packets.append(packet)
        return packets
