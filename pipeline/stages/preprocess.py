"""The preprocess stage: from waiting frames to a batch in the model's input."""

from collections.abc import Callable

from pipeline.protocols import Slot
from pipeline.runtime.channel import Channel
from pipeline.runtime.crew import Crew
from pipeline.runtime.lanes import Lanes
from pipeline.runtime.meter import Meter
from pipeline.runtime.pool import Pool
from pipeline.stages.work import Job, Work, owning


def preprocess(
    lanes: Lanes[Job],
    slots: Pool[Slot],
    wait_s: Callable[[], float],
    loaded: Channel[Work],
    crew: Crew,
    meter: Meter,
) -> None:
    while True:
        # The slot comes first: while none is free, frames gather and the batch gets fuller.
        work = Work(slots.acquire(), slots)
        with owning(work, "preprocess", crew):
            work.jobs = lanes.take(work.slot.capacity, wait_s)
            with meter.span("preprocess", len(work.jobs)):
                work.slot.load([job.buffer for job in work.jobs])
            loaded.put(work)
