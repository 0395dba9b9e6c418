"""Sources, a backend and sinks without media. A frame's pixels are its stream and its index."""

import random
import threading
import time
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

from pipeline.core import protocols
from pipeline.core.pictures import Size
from pipeline.core.protocols import Results
from pipeline.runtime.statistics import StreamStatistics
from pipeline.stages.flow import Flow
from pipeline.stages.produce import ReadOptions
from pipeline.stages.stream import Stream

SIZE = Size(64, 48)
POISON = -99


class Rig:
    """A flow over fakes. `hook(place)` is called at each step, to delay or to fail there."""

    def __init__(
        self,
        lengths,
        hook=lambda place: None,
        *,
        sizes=(SIZE,),
        record=False,
        live=0,
        steps=(),
        **settings,
    ):
        self.hook = hook
        self.written, self.recorded, self.open_recorders = [], {}, set()
        self.streams = [
            Stream(
                Source(self, number, length),
                sizes[number % len(sizes)],
                StreamStatistics(str(number)),
            )
            for number, length in enumerate(lengths)
        ]
        for stream in self.streams[:live]:
            stream.source.is_live, stream.source.can_wait = True, False
        for stream in self.streams if record else ():
            stream.open_writer = lambda name=stream.source.name: PictureWriter(self, name)
        self.slots = {size: [LateSlot(self, 4) for _ in range(3)] for size in sizes}
        backend = SimpleNamespace(
            activate=nullcontext, batch_wait_s=0.001, make_buffer=Buffer, infer_threads=2
        )
        self.flow = Flow(
            self.streams,
            backend,
            self.slots,
            ReadOptions(**settings),
            labels=lambda: ("thing",),
            steps=steps,
            write=self.write,
            producers=3,
            quota=6,
        )

    def write(self, batch):
        self.hook("sink")
        self.written += batch


class Source(protocols.Source):
    decoder = "fake"

    def __init__(self, rig, number, length):
        self.name, self.rig, self.length = str(number), rig, length
        self.yielded, self.is_open = 0, False

    def pictures(self, on_damage, on_packets):
        self.is_open = True
        try:
            for index in range(self.length):
                self.rig.hook("source")
                self.yielded += 1
                yield SimpleNamespace(
                    pixels=(int(self.name), index),
                    layout=SimpleNamespace(size=SIZE),
                    time=index / 10,
                    file=None,
                    device_address=None,
                    arrived=time.monotonic() if self.is_live else None,
                    hook=self.rig.hook,
                )
        finally:
            self.is_open = False


class Buffer:
    def __init__(self):
        self.pixels = np.full(2, POISON)
        self.being_read = False

    def fill(self, picture):
        picture.hook("fill")
        self.pixels[:] = picture.pixels

    def clear(self):
        assert not self.being_read, "released while the device may read it"
        self.pixels[:] = POISON


class LateSlot:
    """Like a GPU, it reads the buffers and writes its results some time after being asked."""

    def __init__(self, rig, capacity):
        self.rig, self.capacity = rig, capacity
        self.rows = np.zeros((capacity, 1, 6), np.float32)
        self.device, self.buffers = None, []
        self.random = random.Random(0)

    def load(self, regions):
        buffers = [region.buffer for region in regions]
        assert self.device is None, "loaded while still at work"
        self.buffers, self.rows[:] = list(buffers), POISON
        for buffer in buffers:
            buffer.being_read = True
        self.device = threading.Thread(target=self._work)
        self.device.start()
        self.rig.hook("load")

    def _work(self):
        time.sleep(self.random.uniform(0, 0.003))
        for row, buffer in zip(self.rows, self.buffers, strict=False):
            row[0] = (*buffer.pixels, 0, 0, 1, 0)
            buffer.being_read = False

    def run(self):
        self.rig.hook("run")

    def wait(self):
        if self.device:
            self.device.join()
        self.device = None

    def results(self):
        self.rig.hook("results")
        return Results(self.rows[: len(self.buffers)], np.ones(len(self.buffers), np.int32))


class PictureWriter(protocols.PictureWriter):
    def __init__(self, rig, name):
        self.rig, self.name = rig, name
        rig.open_recorders.add(name)
        rig.recorded[name] = []

    def write(self, picture, frame):
        self.rig.hook("record")
        self.rig.recorded[self.name].append(
            (picture.pixels[1], int(frame.detections.xyxy[:, 1].max(initial=-1)))
        )

    def close(self):
        self.rig.open_recorders.remove(self.name)
