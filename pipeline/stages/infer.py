"""The infer stage."""

import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pipeline.runtime.meter import Meter
from pipeline.runtime.queues import Channel, Closed
from pipeline.runtime.threads import ThreadGroup
from pipeline.stages.work import InFlightBatch, owning


@dataclass(slots=True)
class _Turn:
    """A batch's place in the order of leaving."""

    is_over: bool = False
    work: InFlightBatch[Any] | None = None  # unless it failed


class Inference:
    """Any number of threads may `run`. Batches leave in the order in which they came."""

    def __init__(
        self,
        loaded: Channel[InFlightBatch[Any]],
        running: Channel[InFlightBatch[Any]],
        threads: ThreadGroup,
        meter: Meter,
    ) -> None:
        self._loaded, self._running, self._threads, self._meter = loaded, running, threads, meter
        self._taking, self._handing_on = threading.Lock(), threading.Lock()
        self._turns: deque[_Turn] = deque()

    def run(self) -> None:
        while True:
            with self._taking:
                work, turn = self._loaded.get(), _Turn()
                self._turns.append(turn)
            try:
                with (
                    owning(work, "infer", self._threads),
                    self._meter.span("infer", len(work.regions)),
                ):
                    if work.loaded:
                        work.slot.run()
                turn.work = work
            finally:
                self._end(turn)

    def _end(self, turn: _Turn) -> None:
        """A thread that is early does not wait: the one before it hands on both batches."""
        with self._handing_on:
            turn.is_over = True
            while self._turns and self._turns[0].is_over:
                if work := self._turns.popleft().work:
                    with suppress(Closed), owning(work, "infer", self._threads):
                        self._running.put(work)
