"""The infer stage."""

from pipeline.runtime.channel import Channel
from pipeline.runtime.crew import Crew
from pipeline.runtime.meter import Meter
from pipeline.stages.work import Work, owning


def infer(loaded: Channel[Work], running: Channel[Work], crew: Crew, meter: Meter) -> None:
    while True:
        work = loaded.get()
        with owning(work, "infer", crew):
            with meter.span("infer", len(work.jobs)):
                work.slot.run()
            running.put(work)
