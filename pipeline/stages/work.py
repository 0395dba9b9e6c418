"""What travels between the stages, and how it is given back."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pipeline.core.pictures import Bytes, Size
from pipeline.core.protocols import FrameBuffer, Picture, Recorder, Slot, Source
from pipeline.core.results import Event, Frame
from pipeline.runtime.latest import Latest
from pipeline.runtime.queues import Channel, Closed, Pool
from pipeline.runtime.statistics import StreamStatistics
from pipeline.runtime.threads import ThreadGroup

_KEPT_EVENTS = 20


@dataclass(eq=False)
class Stream:
    source: Source
    input_size: Size
    stats: StreamStatistics
    open_recorder: Callable[[], Recorder] | None = None
    max_fps: float | None = None
    to_recorder: Channel[Frame] | None = None
    is_removed: bool = False
    fault: str | None = None  # why it could not be read to its end
    has_ended: threading.Event = field(default_factory=threading.Event)
    delivering: bool = False  # results have left their slot, and not yet reached the recorder
    preview: Latest[tuple[Picture, Frame]] = field(default_factory=Latest)
    # Each waits for the first frame that is delivered from its number on.
    events: deque[tuple[int, Event]] = field(default_factory=lambda: deque(maxlen=_KEPT_EVENTS))


@dataclass(slots=True)
class Job:
    """One frame on its way to the model. It owns `buffer`."""

    stream: Stream
    index: int
    time: float
    size: Size
    file: str | None
    render: Callable[[], Bytes] | None
    since: float  # when its packet arrived if it is live, else when it was decoded
    buffer: FrameBuffer
    pool: Pool[FrameBuffer]
    is_live: bool = False
    is_recorded: bool = False
    is_previewed: bool = False
    picture: Picture | None = None  # kept for either

    def release(self) -> None:
        self.buffer.clear()
        self.pool.release(self.buffer)


@dataclass(slots=True)
class InFlightBatch:
    """One batch. It owns its slot and its jobs' buffers."""

    slot: Slot
    pool: Pool[Slot]
    jobs: list[Job] = field(default_factory=list)

    def release(self) -> None:
        """Only once the slot has finished: until then the device may still read the buffers."""
        for job in self.jobs:
            job.release()
        self.pool.release(self.slot)

    def abandon(self, threads: ThreadGroup) -> None:
        try:
            self.slot.wait()
        except Exception as error:
            threads.fail("infer", stream_names(self.jobs), error)
        self.release()
        drop(self.jobs, threads)


def stream_names(jobs: list[Job]) -> list[str]:
    return [job.stream.source.name for job in jobs]


def drop_cause(threads: ThreadGroup) -> str:
    return "failed" if threads.error else "stopped"


def drop(jobs: list[Job], threads: ThreadGroup) -> None:
    for job in jobs:
        job.stream.stats.drop(drop_cause(threads))


@contextmanager
def owning(work: InFlightBatch, stage: str, threads: ThreadGroup) -> Iterator[None]:
    """A stage's hold on a batch. Unless the block ends well, the batch is given up."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Closed):
            threads.fail(stage, stream_names(work.jobs), error)
        work.abandon(threads)
        raise Closed from None
