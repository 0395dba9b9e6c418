"""Where H.264 and HEVC can be cut, so that a new decoder gives the very same pictures."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pipeline.packets import Packet


class _Syntax(NamedTuple):
    shift: int  # of the unit's type, in its first byte
    mask: int
    slices: range
    refreshes: tuple[int, ...]  # IDR: nothing after it refers to anything before
    parameters: tuple[int, ...]
    length_size_at: int  # in an MP4's header


CODECS = {
    "h264": _Syntax(0, 0x1F, range(1, 6), (5,), (7, 8, 13, 15), 4),
    "hevc": _Syntax(1, 0x3F, range(32), (19, 20), (32, 33, 34), 21),
}
_START_CODE = re.compile(b"\0\0\1")
_HIDES_EARLIER_PICTURES = 0x40  # HEVC's no_output_of_prior_pics_flag
_MOST_PARAMETERS = 32


class Cuts:
    """A keyframe alone is not enough: in an open GOP, later pictures refer to earlier ones."""

    def __init__(self, codec: str, header: bytes | None) -> None:
        # Each of these two is replaced when it changes, and never changed in place.
        self.parameters: frozenset[bytes] = frozenset()  # all that came inside the stream
        self.latest: set[bytes] = set()  # of the last packet that had any
        self._is_broken = False
        self._syntax, self._is_hevc = CODECS[codec], codec == "hevc"
        header, at = header or b"", self._syntax.length_size_at
        has_lengths = len(header) > at and not header.startswith((b"\0\0\1", b"\0\0\0\1"))
        self._length_size = (header[at] & 3) + 1 if has_lengths else 0

    def allow(self, packet: Packet) -> bool:
        """Whether a piece may start with this packet. Call it for each, in order."""
        syntax, own, is_refresh = self._syntax, set(), None
        data, self._is_broken = memoryview(packet), packet.is_corrupt
        for unit in self._with_lengths(data) if self._length_size else self._with_codes(data):
            kind = unit[0] >> syntax.shift & syntax.mask
            if kind in syntax.parameters:
                own.add(bytes(unit).rstrip(b"\0"))
            elif kind in syntax.slices and is_refresh is None:
                hides = self._is_hevc and unit[2] & _HIDES_EARLIER_PICTURES
                is_refresh = kind in syntax.refreshes and not hides
        news = own
        if packet.has_sidedata("new_extradata"):
            news = own | {bytes(packet.get_sidedata("new_extradata"))}
        self.latest = news if news and news != self.latest else self.latest
        if not news <= self.parameters:
            is_full = len(self.parameters) >= _MOST_PARAMETERS
            self.parameters = frozenset([b"", *news] if is_full else self.parameters | news)
        # A new decoder knows only the header and this packet.
        return bool(is_refresh) and own == self.parameters and not self._is_broken

    def _with_lengths(self, data: memoryview) -> Iterator[memoryview]:
        end = 0
        while (start := end + self._length_size) < len(data):
            end = start + int.from_bytes(data[end:start])
            self._is_broken |= end > len(data)
            if len(unit := data[start:end]) > 2:
                yield unit

    def _with_codes(self, data: memoryview) -> Iterator[memoryview]:
        """Up to the first slice, since finding that one's end would mean reading all of it."""
        syntax, code = self._syntax, _START_CODE.search(data)
        while code and (start := code.end()) + 2 < len(data):
            is_slice = (data[start] >> syntax.shift & syntax.mask) in syntax.slices
            code = None if is_slice else _START_CODE.search(data, start)
            if len(unit := data[start : code.start() if code else None]) > 2:
                yield unit
