"""Alerts for cameras that are down. No frame comes then, so they have a clock of their own."""

import threading
import time
from collections.abc import Callable, Mapping

from pipeline.analytics.latch import NO_TRACK, Latch, is_in_hours
from pipeline.config.alerts import AlertSettings
from pipeline.config.times import Zone
from pipeline.core.events import Event

_TICK_S = 0.2


class Outages:
    """It is told each change of state, and publishes from its own thread."""

    def __init__(
        self, alerts: Mapping[str, AlertSettings], zone: Zone, publish: Callable[[Event], None]
    ) -> None:
        self._alerts, self._zone, self._publish = alerts, zone, publish
        self._states: dict[str, Event] = {}
        self._latches: dict[str, list[Latch]] = {}
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="pipeline-outages", daemon=True)
        self._thread.start()

    def note(self, state: Event) -> None:
        with self._lock:
            self._states[state["stream"]] = state

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._closing.wait(_TICK_S):
            with self._lock:
                states = self._states
                self._states = {n: s for n, s in states.items() if not _has_left(s)}
            for stream, state in states.items():
                self._look(stream, state)
        for stream in list(self._latches):
            self._look(stream, {"state": "ended"})

    def _look(self, stream: str, state: Event) -> None:
        if stream not in self._latches:
            own = [Latch(name, one) for name, one in self._alerts.items() if one.watches(stream)]
            self._latches[stream] = own
        now = time.monotonic()
        for latch in self._latches.pop(stream) if _has_left(state) else self._latches[stream]:
            if _has_left(state):
                events = latch.end(now, "stopped")
            else:
                holds = state["state"] == "down" and is_in_hours(latch.alert, None, self._zone)
                events = latch.update(now, {NO_TRACK: {"cause": state["cause"]}} if holds else {})
            for event in events:
                self._publish({"stream": stream} | event)


def _has_left(state: Event) -> bool:
    return state["state"] in ("ended", "removed")
