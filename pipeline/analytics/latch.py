"""One alert of one stream: it starts and ends once, however its condition flickers."""

import math
from datetime import datetime
from typing import Any

from pipeline.config.alerts import AlertSettings
from pipeline.config.times import Zone
from pipeline.core import events
from pipeline.core.events import Event

Details = dict[str, Any]

_GRACE_S = 1.0  # a shorter break does not restart the wait
_CLEAR_S = 3.0  # nor does a shorter one end an alert


class Latch:
    """Times are seconds on any clock that does not go back."""

    def __init__(self, name: str, alert: AlertSettings) -> None:
        self.name, self.alert = name, alert
        self._wait_s = alert.wait_s
        self._since: float | None = None
        self._started_at: float | None = None
        self._held_at = self._quiet_until = -math.inf

    def update(self, time: float, details: Details | None) -> Event | None:
        """`details` is None while the condition does not hold."""
        if details is None:
            if time - self._held_at >= _GRACE_S:
                self._since = None
            return self.end(time) if time - self._held_at >= _CLEAR_S else None
        self._since, self._held_at = time if self._since is None else self._since, time
        is_due = time - self._since >= self._wait_s - 1e-6 and time >= self._quiet_until
        if self._started_at is not None or not is_due:
            return None
        self._started_at = time
        return events.alert(self.name, "started", **details)

    def wait_again(self) -> None:
        """Nobody knows what happened while the camera was down."""
        self._since = None

    def end(self, time: float, cause: str | None = None) -> Event | None:
        if self._started_at is None:
            return None
        seconds, self._started_at = round(time - self._started_at, 3), None
        self._quiet_until, self._since = time + self.alert.cooldown, None
        event = events.alert(self.name, "ended", seconds=seconds)
        return event | {"cause": cause} if cause else event


def is_in_hours(alert: AlertSettings, moment: datetime | None, zone: Zone) -> bool:
    """None is now."""
    if not alert.hours:
        return True
    local = (moment or datetime.now(zone)).astimezone(zone)
    (start, end), minute = alert.hours, 60 * local.hour + local.minute
    return start <= minute < end if start < end else not end <= minute < start
