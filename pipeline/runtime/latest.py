"""The newest item, kept only while somebody keeps asking for it."""

import time
from typing import Generic, TypeVar

T = TypeVar("T")

_INTEREST_LASTS_S = 3.0


class Latest(Generic[T]):
    """Holds the newest item, for as long as somebody keeps asking."""

    def __init__(self) -> None:
        self.item: T | None = None
        self._wanted_until = 0.0

    def ask(self) -> T | None:
        self._wanted_until = time.monotonic() + _INTEREST_LASTS_S
        return self.item

    def is_wanted(self, now: float) -> bool:
        if now > self._wanted_until:
            self.item = None
        return now <= self._wanted_until
