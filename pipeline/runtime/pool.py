"""A fixed set of reusable objects, each with one owner at a time."""

import threading
from collections.abc import Iterable
from typing import Generic, TypeVar

from pipeline.runtime.channel import Closed
from pipeline.runtime.waits import Waits

T = TypeVar("T")


class Pool(Generic[T]):
    def __init__(self, items: Iterable[T], burst: int = 1) -> None:
        """Whoever finds it empty sleeps until `burst` items are back.

        Dozens of producers that wake for every frame crowd the GIL, which slows the stages that
        they are waiting for, and so keeps them waiting.
        """
        self._burst = burst
        # A stack: the item used last is warm, and those never needed never allocate.
        self._free = list(items)
        self._lent: set[int] = set()
        # Entered directly: going through the condition costs more than the rest of a call.
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self.waits = Waits()
        self._aborted = False

    @property
    def lent(self) -> int:
        return len(self._lent)

    @property
    def is_empty(self) -> bool:
        return not self._free

    def acquire(self) -> T:
        with self._lock:
            while not self._free and not self._aborted:
                self.waits.wait(self._changed)
            if self._aborted:
                raise Closed
            item = self._free.pop()
            self._lent.add(id(item))
            return item

    def release(self, item: T) -> None:
        with self._lock:
            if id(item) not in self._lent:
                raise RuntimeError("released twice, or into the wrong pool")
            self._lent.remove(id(item))
            self._free.append(item)
            if self.waits.blocked and len(self._free) >= self._burst:
                self._changed.notify()

    def abort(self) -> None:
        """Wake and refuse those who ask. Items can still be released."""
        with self._changed:
            self._aborted = True
            self._changed.notify_all()
