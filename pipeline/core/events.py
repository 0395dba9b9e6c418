"""The types of event, and the bus that takes them to the outputs."""

import hashlib
import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

Event = dict[str, Any]  # as in JSON. Each function below makes one type
State = Literal["waiting", "connecting", "running", "down", "ended", "removed"]


class Track(NamedTuple):
    """Whom an event is about."""

    track_id: int
    class_id: int
    label: str


def crossed(line: str, direction: Literal["in", "out"], who: Track) -> Event:
    return {"type": "crossed", "line": line, "direction": direction, **who._asdict()}


def entered(zone: str, who: Track) -> Event:
    return {"type": "entered", "zone": zone, **who._asdict()}


def stay_over(
    kind: Literal["left", "stayed"], zone: str, dwell_s: float, before_s: float, who: Track
) -> Event:
    """`before_s` is the part of the stay that a `stayed` event of an earlier run has told."""
    event = {"type": kind, "zone": zone, "dwell": round(dwell_s, 3), **who._asdict()}
    return event | ({"dwell_before": round(before_s, 3)} if before_s else {})


def ended(who: Track, data: dict[str, Any]) -> Event:
    """With what the second models have made of it."""
    return {"type": "ended", **who._asdict(), "data": data}


def alert(name: str, state: Literal["started", "ended"], **details: Any) -> Event:
    return {"type": "alert", "name": name, "state": state, **details}


def gap(utc: str, seconds: float, cause: str) -> Event:
    return {"type": "gap", "utc": utc, "seconds": seconds, "cause": cause}


def state_changed(stream: str, state: State, cause: str | None) -> Event:
    """It belongs to no frame."""
    event: Event = {"type": "state", "stream": stream, "utc": utc_text(), "state": state}
    return event | ({"cause": cause} if state == "down" else {})


def placed(event: Event, stream: str, frame: int, time: float) -> Event:
    """With what it needs to stand without its frame."""
    return {"stream": stream, "frame": frame, "time": round(time, 6)} | event


def utc_text(moment: datetime | None = None) -> str:
    return (moment or datetime.now(UTC)).isoformat(timespec="milliseconds")[:-6] + "Z"


def utc_at(epoch_s: float) -> str:
    """The same text for seconds since 1970."""
    return utc_text(datetime.fromtimestamp(epoch_s, UTC))


def stamped(event: Event, moment: datetime | None = None, key: bytes | None = None) -> Event:
    """With its time and an id. Ids sort by time, and the same `moment` and `key` give the same."""
    moment = moment or datetime.now(UTC)
    own = secrets.token_hex(8) if key is None else hashlib.blake2b(key, digest_size=8).hexdigest()
    utc = event["utc"] if event["type"] in ("gap", "state") and "utc" in event else utc_text(moment)
    return event | {"id": f"{round(1000 * moment.timestamp()):012x}{own}", "utc": utc}


class EventBus:
    """Calls each subscriber in the publisher's thread, so a subscriber must only queue."""

    def __init__(self) -> None:
        self.subscribers: list[Callable[[Event], None]] = []
        self.stamps = False  # the events that belong to no frame, which no step has stamped

    def publish(self, event: Event) -> None:
        if self.stamps and "id" not in event:
            event = stamped(event)
        for subscriber in tuple(self.subscribers):
            subscriber(event)
