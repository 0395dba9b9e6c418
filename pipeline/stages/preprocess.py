"""The preprocess stage: from waiting regions to a batch in the model's input."""

from collections.abc import Callable

from pipeline.core.protocols import Region, Slot
from pipeline.runtime.batcher import Batcher
from pipeline.runtime.meter import Meter
from pipeline.runtime.queues import Channel, Pool
from pipeline.runtime.threads import ThreadGroup
from pipeline.stages.work import InFlightBatch, P, owning


def preprocess(
    batcher: Batcher[Region[P]],
    slots: Pool[Slot],
    wait_s: Callable[[], float],
    loaded: Channel[InFlightBatch[P]],
    threads: ThreadGroup,
    meter: Meter,
) -> None:
    while True:
        # The slot comes first: while none is free, frames gather and the batch gets fuller.
        work: InFlightBatch[P] = InFlightBatch(slots.acquire(), slots)
        with owning(work, "preprocess", threads):
            work.regions = batcher.take(work.slot.capacity, wait_s)
            work.loaded = [region for region in work.regions if not region.is_spared]
            with meter.span("preprocess", len(work.regions)):
                if work.loaded:
                    work.slot.load(work.loaded)
            loaded.put(work)
