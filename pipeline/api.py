"""The Python API."""

import atexit
import os
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from types import TracebackType
from typing import Any, Self

from pipeline.config.cameras import check_camera
from pipeline.config.loading import load_settings
from pipeline.core.results import Batch, Frame
from pipeline.errors import InputError
from pipeline.runtime.queues import Closed
from pipeline.stages.flow import Flow

PathName = str | os.PathLike[str]


class Pipeline:
    """Runs a model over videos, images and cameras, once.

        with Pipeline("lobby.mp4", model="yolox_nano.onnx") as video:
            for frame in video:
                print(frame.index, frame.detections.xyxy)

    `settings` have the names of the command's flags, and override those in the YAML file
    `config`. Wrong input raises `InputError` before anything is written. A failure during the
    run raises `RunError`. A damaged source is logged, counted in `stats()`, and stops no other.
    """

    def __init__(
        self,
        sources: PathName | int | Iterable[PathName | int] | None = None,
        model: PathName | None = None,
        *,
        config: PathName | None = None,
        **settings: Any,
    ) -> None:
        config = None if config is None else os.fspath(config)
        checked = load_settings(config, {"sources": sources, "model": model, **settings})
        # Imported only now: the media libraries take a second to load.
        from pipeline.session.run import Run

        self._run = Run(checked, config)
        self._flow: Flow | None = None
        self._unread: deque[Frame] = deque()
        self._stop_asked = False
        self._closed = False
        self._closing = threading.Lock()

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each class, by its id."""
        return self._run.model.labels

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()

    def __iter__(self) -> Iterator[Frame]:
        """Analysed frames, in order within each stream."""
        yield from self._unread_frames()
        with closing(self.batches()) as batches:
            for batch in batches:
                self._unread.extend(batch)
                yield from self._unread_frames()

    def batches(self) -> Generator[Batch]:
        """The same frames, in the groups in which they were analysed."""
        in_with_block = self._flow is not None
        flow = self._start()
        try:
            with suppress(Closed):
                while True:
                    yield flow.results.get()
            self._finish()
        finally:
            if not in_with_block:
                self.close()

    def run(self) -> dict[str, Any]:
        """Process everything, for the outputs' sake, and return `stats()`."""
        for _ in self.batches():
            pass
        return self.stats()

    def add_camera(self, name: str, url: PathName | int, **settings: Any) -> None:
        """From any thread, while running. `settings` are those of a camera in YAML."""
        self._run.add_camera(name, check_camera(name, {"url": url, **settings}, "add_camera()"))

    def remove_camera(self, name: str) -> None:
        """From any thread. The run goes on until it is stopped, even if no stream is left."""
        self._run.remove_camera(name)

    def stop(self) -> None:
        """From any thread: read no more. Iteration ends after the batches that are under way."""
        self._stop_asked = True
        if self._flow:
            self._flow.stop()

    def close(self) -> None:
        """Stop, finalise the outputs and free everything. Raises an error not yet raised."""
        self.stop()
        if self._flow:
            self._flow.leave()
        self._finish()

    def stats(self) -> dict[str, Any]:
        """The run's ledger so far, as `--report` writes it."""
        return self._run.report()

    def _unread_frames(self) -> Iterator[Frame]:
        """Kept here and not in a generator, so that a `break` loses none of a batch."""
        while self._unread:
            yield self._unread.popleft()

    def _start(self) -> Flow:
        if self._closed:
            raise InputError("This Pipeline has finished. Make a new one to run again.")
        if self._flow is None:
            self._flow = self._run.start()
            atexit.register(self.close)
            if self._stop_asked:
                self._flow.stop()
        return self._flow

    def _finish(self) -> None:
        with self._closing:
            if self._closed:
                return
            self._closed = True
            if self._flow:
                atexit.unregister(self.close)
                self._run.finish(was_stopped=self._stop_asked)
