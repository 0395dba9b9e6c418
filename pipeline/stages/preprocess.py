"""The preprocess stage: from waiting frames to a batch in the model's input."""

from collections.abc import Callable

from pipeline.core.protocols import Slot
from pipeline.runtime.batcher import Batcher
from pipeline.runtime.meter import Meter
from pipeline.runtime.queues import Channel, Pool
from pipeline.runtime.threads import ThreadGroup
from pipeline.stages.work import InFlightBatch, Job, owning


def preprocess(
    batcher: Batcher[Job],
    slots: Pool[Slot],
    wait_s: Callable[[], float],
    loaded: Channel[InFlightBatch],
    threads: ThreadGroup,
    meter: Meter,
) -> None:
    while True:
        # The slot comes first: while none is free, frames gather and the batch gets fuller.
        work = InFlightBatch(slots.acquire(), slots)
        with owning(work, "preprocess", threads):
            work.jobs = batcher.take(work.slot.capacity, wait_s)
            with meter.span("preprocess", len(work.jobs)):
                work.slot.load([job.buffer for job in work.jobs])
            loaded.put(work)
