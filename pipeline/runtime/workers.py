"""Threads that work for one owner."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from pipeline.runtime.channel import Channel, Closed

T = TypeVar("T")


class Workers:
    """Unlike a `ThreadPoolExecutor`, they still work at exit, when an open run is finalised."""

    def __init__(self, name: str, count: int, backlog: int) -> None:
        self._tasks: Channel[tuple[Callable[[], object], Future[Any]]] = Channel(backlog)
        self._threads: list[threading.Thread] = []
        # Python 3.12 starts no thread at exit; then the owner does the work itself.
        with suppress(RuntimeError):
            for _ in range(count):
                thread = threading.Thread(target=self._work, name=f"pipeline-{name}", daemon=True)
                thread.start()
                self._threads.append(thread)

    def submit(self, task: Callable[[], T]) -> Future[T]:
        done: Future[T] = Future()
        if self._threads:
            self._tasks.put((task, done))
        else:
            _run(task, done)
        return done

    def close(self) -> None:
        """Waits for all that was submitted."""
        self._tasks.close()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        with suppress(Closed):
            while True:
                _run(*self._tasks.get())


def _run(task: Callable[[], T], done: Future[T]) -> None:
    try:
        done.set_result(task())
    except BaseException as error:
        done.set_exception(error)
