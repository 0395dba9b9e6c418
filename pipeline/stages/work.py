"""What travels between the stages, and how it is given back."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pipeline.frames import Event, Frame
from pipeline.pictures import Bytes, Size
from pipeline.protocols import FrameBuffer, Picture, Recorder, Slot, Source
from pipeline.runtime.channel import Channel, Closed
from pipeline.runtime.crew import Crew
from pipeline.runtime.latest import Latest
from pipeline.runtime.ledger import Account
from pipeline.runtime.pool import Pool

_KEPT_EVENTS = 20


@dataclass(eq=False)
class Stream:
    source: Source
    input_size: Size
    account: Account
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
class Work:
    """One batch. It owns its slot and its jobs' buffers."""

    slot: Slot
    pool: Pool[Slot]
    jobs: list[Job] = field(default_factory=list)

    def release(self) -> None:
        """Only once the slot has finished: until then the device may still read the buffers."""
        for job in self.jobs:
            job.release()
        self.pool.release(self.slot)

    def abandon(self, crew: Crew) -> None:
        try:
            self.slot.wait()
        except Exception as error:
            crew.fail("infer", stream_names(self.jobs), error)
        self.release()
        drop(self.jobs, crew)


def stream_names(jobs: list[Job]) -> list[str]:
    return [job.stream.source.name for job in jobs]


def drop_cause(crew: Crew) -> str:
    return "failed" if crew.error else "stopped"


def drop(jobs: list[Job], crew: Crew) -> None:
    for job in jobs:
        job.stream.account.drop(drop_cause(crew))


@contextmanager
def owning(work: Work, stage: str, crew: Crew) -> Iterator[None]:
    """A stage's hold on a batch. Unless the block ends well, the batch is given up."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Closed):
            crew.fail(stage, stream_names(work.jobs), error)
        work.abandon(crew)
        raise Closed from None
