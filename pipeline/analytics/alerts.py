"""The step that watches each frame for what the alerts describe."""

import math
import threading
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from pipeline.analytics.latch import Details, Latch, is_in_hours
from pipeline.config.alerts import AlertSettings
from pipeline.config.times import zone_of
from pipeline.core.detections import Labels
from pipeline.core.events import Event, Track
from pipeline.core.results import Batch, column
from pipeline.core.steps import Step
from pipeline.core.stream_settings import OwnAlert, Shape, StreamSettings
from pipeline.errors import InputError
from pipeline.models.labels import class_ids


class _Object(NamedTuple):
    """What an alert may ask about a box."""

    track_id: int
    class_id: int
    speed: float


class _Watch:
    """The alerts of one stream, and who is in its zones since when."""

    def __init__(self) -> None:
        self.latches: list[Latch] = []
        self.settings: StreamSettings | None = None
        self.alerts: dict[str, OwnAlert] = {}
        self.inside: dict[str, dict[int, tuple[int, float]]] = {}
        self.index, self.time = 0, -math.inf

    def configure(self, alerts: dict[str, OwnAlert]) -> list[Event]:
        """An alert that stays as it is goes on. Returns the ends of the others."""
        kept = {a.name: a for a in self.latches if alerts.get(a.name) == self.alerts[a.name]}
        ends = [latch.end(self.time, "changed") for latch in self.latches if latch.name not in kept]
        self.latches = [kept.get(name) or Latch(name, own.stated) for name, own in alerts.items()]
        self.alerts = alerts
        return list(filter(None, ends))

    def follow(self, happened: list[Event], shapes: Mapping[str, Shape]) -> None:
        for event in happened:
            if event["type"] == "gap":
                for latch in self.latches:
                    latch.wait_again()
            elif event["type"] in ("entered", "left") and event.get("zone") in shapes:
                inside = self.inside.setdefault(event["zone"], {})
                if event["type"] == "left":
                    inside.pop(event["track_id"], None)
                else:
                    inside[event["track_id"]] = event["class_id"], self.time
        for gone in self.inside.keys() - shapes.keys():
            del self.inside[gone]

    def end(self, cause: str) -> list[Event]:
        return list(filter(None, (latch.end(self.time, cause) for latch in self.latches)))


class Alerts(Step):
    """Adds an event to the frame at which an alert starts or ends."""

    def __init__(
        self, alerts: Mapping[str, AlertSettings], timezone: str | None, labels: Labels
    ) -> None:
        self._zone = zone_of(timezone)
        self._is_on = self.needs_last = bool(alerts)
        self._streams: dict[str, _Watch] = {}
        self._lock = threading.Lock()
        self._shared: dict[str, OwnAlert] = {}
        for name, alert in alerts.items():
            try:
                self._shared[name] = OwnAlert(alert, frozenset(class_ids(alert.classes, labels)))
            except InputError as error:
                raise InputError(f"For the alert {name}: {error}") from None

    def prepare(self, settings: StreamSettings) -> None:
        self._is_on = self.needs_last = self._is_on or bool(settings.alerts)

    def __call__(self, batch: Batch) -> Batch:
        if not self._is_on:
            # A zone's first alert must know who has entered it before.
            return self._only_follow(batch) if any(batch.columns.get("events", ())) else batch
        found, columns = batch.detections, batch.columns
        ids = [-1] * len(found) if found.tracker_id is None else found.tracker_id.tolist()
        speeds = found.data["speed"].tolist() if "speed" in found.data else [math.nan] * len(found)
        objects = list(map(_Object, ids, found.class_id.tolist(), speeds))
        rows = pairwise(batch.offsets.tolist())
        more = (column(batch, name) for name in ("events", "utc", "is_last"))
        all_events = []
        with self._lock:
            for frame, (span, earlier, utc, is_last) in enumerate(zip(rows, *more, strict=True)):
                name, time, happened = (
                    columns["stream"][frame],
                    columns["time"][frame],
                    earlier or [],
                )
                watch, settings = self._watch(name, time), columns["settings"][frame]
                watch.index, watch.time = columns["index"][frame], time
                new, own, shapes = [], objects[slice(*span)], settings.shapes
                if watch.settings is not settings:
                    shared = {n: a for n, a in self._shared.items() if a.stated.watches(name)}
                    new, watch.settings = watch.configure(shared | settings.alerts), settings
                watch.follow(happened, shapes)
                for latch in watch.latches:
                    alert, details = latch.alert, None
                    is_watched = not alert.zone or alert.zone in shapes
                    if is_watched and is_in_hours(alert, utc, self._zone):
                        details = self._look(latch, watch, own, happened, found.labels)
                    if event := latch.update(time, details):
                        new.append(event)
                new += self._streams.pop(name).end("stopped") if is_last else ()
                all_events.append([*happened, *new] if new else earlier or ())
        if any(all_events):
            columns["events"] = all_events
        return batch

    def last_events(self, stream: str | None = None) -> list[Event]:
        with self._lock:
            names = [name for name in self._streams if stream in (None, name)]
            watches = {name: self._streams.pop(name) for name in names}
        return [
            {"stream": name, "frame": watch.index, "time": round(watch.time, 6)} | event
            for name, watch in watches.items()
            for event in watch.end("stopped")
        ]

    def forget(self, stream: str) -> None:
        with self._lock:
            self._streams.pop(stream, None)

    def _only_follow(self, batch: Batch) -> Batch:
        frames = zip(
            *(batch.columns[n] for n in ("events", "stream", "time", "settings")), strict=True
        )
        with self._lock:
            for happened, name, time, settings in frames:
                if happened and settings.shapes:
                    watch = self._watch(name, time)
                    watch.time = time
                    watch.follow(happened, settings.shapes)
        return batch

    def _watch(self, stream: str, time: float) -> _Watch:
        if (watch := self._streams.get(stream)) is None or time < watch.time:
            watch = self._streams[stream] = _Watch()
        return watch

    def _look(
        self, latch: Latch, watch: _Watch, own: list[_Object], happened: list[Event], labels: Labels
    ) -> Details | None:
        alert, classes = latch.alert, watch.alerts[latch.name].class_ids

        def counts(class_id: int) -> bool:
            return not classes or class_id in classes

        def who(track: int, class_id: int) -> Details:
            return Track(track, class_id, labels[class_id])._asdict()

        if alert.line:
            for event in happened:
                is_crossing = event["type"] == "crossed" and event.get("line") == alert.line
                way = event.get("direction")
                if is_crossing and alert.direction in (None, way) and counts(event["class_id"]):
                    whose = who(event["track_id"], event["class_id"])
                    return {"line": alert.line, "direction": way, **whose}
            return None
        where = {"zone": alert.zone} if alert.zone else {}
        inside = {
            t: at for t, at in watch.inside.get(alert.zone or "", {}).items() if counts(at[0])
        }
        if alert.longer_than is not None:
            for track, (class_id, since) in inside.items():
                if (dwell := watch.time - since) > alert.longer_than:
                    return where | who(track, class_id) | {"dwell": round(dwell, 3)}
            return None
        own = [one for one in own if counts(one.class_id)]
        if alert.faster_than is not None:
            fast = [one for one in own if one.speed > alert.faster_than]
            if fast := [one for one in fast if not alert.zone or one.track_id in inside]:
                fastest = max(fast, key=lambda one: one.speed)
                return where | who(fastest.track_id, fastest.class_id) | {"speed": fastest.speed}
            return None
        count = len(inside if alert.zone else own)
        holds = count < alert.fewer_than if alert.fewer_than else count > (alert.more_than or 0)
        return where | {"count": count} if holds else None
