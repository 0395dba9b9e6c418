"""How long threads were blocked on a queue. It costs nothing while none is."""

import threading
import time


class Waits:
    """`wait` is called with the queue's lock held."""

    def __init__(self) -> None:
        # How many are waiting; and the times at which waits ended, less those at which they began.
        self._state = (0, 0.0)

    @property
    def blocked(self) -> int:
        return self._state[0]

    def wait(self, condition: threading.Condition, timeout_s: float | None = None) -> bool:
        self._state = self._state[0] + 1, self._state[1] - time.monotonic()
        try:
            return condition.wait(timeout_s)
        finally:
            self._state = self._state[0] - 1, self._state[1] + time.monotonic()

    @property
    def seconds(self) -> float:
        """Summed over threads, with the waits that are under way."""
        blocked, sum_s = self._state
        return sum_s + blocked * time.monotonic()
