"""The infer stage."""

import threading

from pipeline.runtime.channel import Channel
from pipeline.runtime.crew import Crew
from pipeline.runtime.meter import Meter
from pipeline.stages.work import Work, owning


class Inference:
    """Any number of threads may `run`. Batches leave in the order in which they came."""

    def __init__(
        self, loaded: Channel[Work], running: Channel[Work], crew: Crew, meter: Meter
    ) -> None:
        self._loaded, self._running, self._crew, self._meter = loaded, running, crew, meter
        self._taking = threading.Lock()
        self._latest = threading.Lock()  # held until the batch that was taken last has left

    def run(self) -> None:
        while True:
            with self._taking:
                work, own = self._loaded.get(), threading.Lock()
                own.acquire()
                before, self._latest = self._latest, own
            try:
                with owning(work, "infer", self._crew):
                    with self._meter.span("infer", len(work.jobs)):
                        work.slot.run()
                    with before:
                        self._running.put(work)
            finally:
                own.release()
