"""Reads packets: one by one, or many for one turn at the GIL."""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Stream

from pipeline.kernels import native_loops
from pipeline.packets import Packet
from pipeline.sources import pointers
from pipeline.sources.pointers import READING, functions, pointer_in

_AT_ONCE = 60
_MOST_KEPT = 4096  # packet objects that are watched, to be used again


def one_by_one(container: InputContainer, streams: Sequence[Stream]) -> Iterator[Packet]:
    # PyAV 18 trips after the last packet if a track has appeared since the file was opened.
    with suppress(IndexError):
        yield from container.demux(*streams)


def in_bulk(container: InputContainer, streams: Sequence[Stream]) -> Iterator[Packet]:
    """It reads ahead, so it is for files only."""
    if not pointers.can_call_directly():
        yield from one_by_one(container, streams)
        return
    wanted: dict[int, tuple[Stream, Any]] = {s.index: (s, s.time_base) for s in streams}
    pool, status = _Pool(), 0
    while not status:
        if not (address := pointers.pointer_in_container(container)):
            raise ValueError("the container is closed")
        packets, addresses = pool.free(_AT_ONCE)
        count, status = native_loops.read(functions(READING), address, addresses, _AT_ONCE)
        for packet in packets[:count]:
            if track := wanted.get(packet.stream_index):
                packet.stream, packet.time_base = track
                yield packet
    if status != native_loops.ENDED:
        av.error.err_check(status, container.name)


class _Pool:
    """A packet's object is used again once nothing else refers to it."""

    def __init__(self) -> None:
        self._lent = deque([(av.Packet(), 0)], maxlen=_MOST_KEPT)
        self._unused = self._oldest_references()
        self._lent.clear()
        self._spare: list[tuple[Packet, int]] = []

    def free(self, count: int) -> tuple[list[Packet], native_loops.Addresses]:
        """After their addresses come those of packets that should give their memory back."""
        returned = []
        while self._lent and self._oldest_references() == self._unused:
            returned.append(self._lent.popleft())
        while len(returned) < count:
            returned.append(self._spare.pop() if self._spare else _new())
        self._lent += returned[:count]
        self._spare += returned[count:]
        addresses = np.array([address for _, address in returned], np.int64)
        return [packet for packet, _ in returned[:count]], addresses

    def _oldest_references(self) -> int:
        return sys.getrefcount(self._lent[0][0])


def _new() -> tuple[Packet, int]:
    packet: Packet = av.Packet()
    return packet, pointer_in(packet)
