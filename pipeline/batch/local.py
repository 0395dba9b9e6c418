"""Workers as processes of this machine."""

import logging
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing import connection, get_context, parent_process
from typing import Any

from msgspec.structs import replace

from pipeline.batch.inputs import Video
from pipeline.batch.state import OutputFolder
from pipeline.batch.worker import Outcome, Worker
from pipeline.config.settings import Settings
from pipeline.runtime.host import share_cores
from pipeline.session.backend import gpu_count

log = logging.getLogger(__name__)

Group = Sequence[Video]
TICK_S = 0.5


class LocalWorkers:
    """Worker processes on this machine."""

    def __init__(self, settings: Settings, folder: OutputFolder, count: int | None) -> None:
        gpus = gpu_count() if settings.device in ("auto", "cuda") else 0
        devices = [f"cuda:{index}" for index in range(gpus)] if gpus > 1 else [settings.device]
        self.count = count or len(devices)
        self._processes = [
            _Process(replace(settings, device=devices[n % len(devices)]), folder, self.count)
            for n in range(self.count)
        ]

    def process(self, groups: Sequence[Group]) -> Iterator[tuple[Group, Outcome | None]]:
        """Each group with its outcome, and now and then with None while it is under way."""
        waiting, idle = deque(groups), deque(self._processes)
        busy: dict[Any, tuple[_Process, Group]] = {}
        while waiting or busy:
            while waiting and idle:
                process, group = idle.popleft(), waiting.popleft()
                busy[process.give(group)] = process, group
            if not (answering := connection.wait(list(busy), TICK_S)):
                yield from ((group, None) for _, group in busy.values())
            for pipe in answering:
                process, group = busy[pipe]
                if outcome := process.answer():
                    idle.appendleft(busy.pop(pipe)[0])
                    yield group, outcome

    def close(self) -> None:
        for process in self._processes:
            process.stop()


class _Process:
    """It starts when it is first needed, and again after a crash."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = (*arguments, log.getEffectiveLevel())
        self._process: Any = None

    def give(self, group: Group) -> Any:
        if self._process is None:
            context = get_context("spawn")  # CUDA does not survive a fork
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, *self._arguments))
            self._process.start()
            theirs.close()
        with suppress(OSError):  # its end shows in the answer
            self._pipe.send(group)
        return self._pipe

    def answer(self) -> Outcome | None:
        try:
            message = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            code = self._process.exitcode
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            message = Outcome({}, crash=f"Its worker crashed ({how}).")
        if not isinstance(message, Outcome):
            log.log(message[0], "%s", message[1])
            return None
        if message.crash:
            self.stop()  # after a CUDA error, nothing works in that process
        return message

    def stop(self) -> None:
        """At once: what it has published is complete, and the rest is scratch."""
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
        self._process = None


class _Relay(logging.Handler):
    """Passes a worker's log records on to the main process."""

    def __init__(self, pipe: Any) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        self._pipe.send((record.levelno, record.getMessage()))


def _serve(pipe: Any, settings: Settings, folder: OutputFolder, workers: int, level: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    logger, relay = logging.getLogger("pipeline"), _Relay(pipe)
    logger.setLevel(level)
    logger.addHandler(relay)
    share_cores(workers)
    worker = Worker(settings, folder)
    with suppress(EOFError):
        while True:
            outcome = worker.process(pipe.recv())
            with relay.lock:  # type: ignore[union-attr]
                pipe.send(outcome)


def _end_with_the_parent() -> None:
    parent = parent_process()
    assert parent
    parent.join()
    os._exit(1)
