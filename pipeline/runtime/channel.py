"""A bounded queue between two stages."""

import threading
from collections import deque
from typing import Generic, TypeVar

from pipeline.runtime.waits import Waits

T = TypeVar("T")


class Closed(Exception):
    """The other side has finished or stopped. Failures are reported by the `Crew`."""


class Channel(Generic[T]):
    """A successful `put` hands the item over; after a failed one it is still the sender's."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: deque[T] = deque()
        self._lock = threading.Lock()
        self._has_item = threading.Condition(self._lock)
        self._has_room = threading.Condition(self._lock)
        self.waits_to_put, self.waits_to_get = Waits(), Waits()
        self._closed = False
        self._aborted = False

    def put(self, item: T) -> None:
        with self._lock:
            while len(self._items) >= self._capacity and not self._closed:
                self.waits_to_put.wait(self._has_room)
            if self._closed:
                raise Closed
            self._items.append(item)
            self._has_item.notify()

    @property
    def count(self) -> int:
        return len(self._items)

    def get(self, timeout_s: float | None = None) -> T:
        with self._lock:
            while not self._items and not self._closed:
                if not self.waits_to_get.wait(self._has_item, timeout_s) and not self._items:
                    raise TimeoutError
            if self._aborted or not self._items:
                raise Closed
            self._has_room.notify()
            return self._items.popleft()

    def close(self) -> None:
        """Refuse new items; those inside are still handed out."""
        with self._lock:
            self._closed = True
            self._has_item.notify_all()
            self._has_room.notify_all()

    def abort(self) -> None:
        """Wake everyone. Items stay inside until `drain` returns them to be released."""
        self._aborted = True
        self.close()

    def drain(self) -> list[T]:
        with self._lock:
            items = list(self._items)
            self._items.clear()
            self._has_room.notify_all()
            return items
