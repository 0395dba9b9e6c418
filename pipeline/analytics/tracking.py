"""The step that tracks and counts. It is one step, so that a batch takes one kernel call."""

import logging
import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pipeline.analytics.counter import Counter
from pipeline.analytics.kernels import batched, motion, tracking
from pipeline.analytics.kernels.assignment import Floats, Indices
from pipeline.analytics.tracker import MOST_SLOTS, Tracker
from pipeline.core.detections import Detections, Labels
from pipeline.core.pictures import Size
from pipeline.core.results import Batch, Columns, Counts, batch_of, column
from pipeline.core.steps import Step
from pipeline.core.stream_settings import ClassRule, StreamSettings

log = logging.getLogger(__name__)

_BETWEEN_LIVES_S = 60.0  # longer than any track lasts unseen
_SLOW_S = 2.0


class _Setup(NamedTuple):
    """What a stream's arrays are laid out for."""

    settings: StreamSettings
    width: int
    height: int
    class_count: int


class _StreamTracker(Tracker):
    """The tracks and the counter of one stream, as the batched kernel takes them."""

    def __init__(self, stream: str, kept: Counts | None) -> None:
        super().__init__()
        self.counter = Counter(stream, kept)
        self.setup: _Setup | None = None
        self.places = b""
        self._offset = 0.0

    @property
    def track_count(self) -> int:
        return int(self._counters[tracking.LAST_ID])

    def configure(self, setup: _Setup, labels: Labels) -> None:
        before, size = self.setup or setup, Size(setup.width, setup.height)
        motion.rescale(self._tracks, setup.width / before.width, setup.height / before.height)
        self._follow_renames(before.settings.rule, setup.settings.rule)
        self.counter.configure(setup.settings.shapes, labels, size)
        self.setup = setup
        self.make_room(0)

    def begin(self, time: float) -> tuple[float, float, bool]:
        if self._time is not None and time + self._offset < self._time:
            # A camera that was removed and added again counts its time from 0.
            self._offset = self._time - time + _BETWEEN_LIVES_S
        return self._step_to(time + self._offset)

    def make_room(self, box_count: int) -> None:
        self._make_room(box_count)
        arrays = self.counter.arrays(len(self._tracks))
        self.places = batched.places_of(self._tracks, self._counters, *arrays)

    def _follow_renames(self, old: ClassRule | None, new: ClassRule | None) -> None:
        """Or a track would lose its object, whose boxes now come as another class."""
        if old and new and old is not new:
            pairs = zip(old.table[1:, 1].tolist(), new.table[1:, 1].tolist(), strict=True)
            becomes = {was: now for was, now in pairs if was != now >= 0}
            classes = self._tracks["class_id"]
            classes[:] = [becomes.get(class_id, class_id) for class_id in classes.tolist()]


class Tracking(Step):
    """Once any stream needs it, it tracks all, so that ids do not depend on how batches form."""

    def __init__(self) -> None:
        self._is_on = False
        self._streams: dict[str, _StreamTracker] = {}
        self._totals_of: Callable[[str], Counts | None] = lambda _: None

    def resume(self, totals_of: Callable[[str], Counts | None]) -> None:
        self._totals_of = totals_of

    def prepare(self, settings: StreamSettings) -> None:
        if settings.is_tracked and not self._is_on:
            _compile(settings)
            self._is_on = True

    def summary(self, stream: str, settings: StreamSettings) -> dict[str, Any]:
        if not self._is_on:
            return {}
        own = self._streams.get(stream) or _StreamTracker(stream, self._totals_of(stream))
        counts = own.counter.counts(settings.shapes)
        return {"tracks": own.track_count} | ({"counts": counts} if counts else {})

    def forget(self, stream: str) -> None:
        self._streams.pop(stream, None)

    def __call__(self, batch: Batch) -> Batch:
        return self._track(batch) if self._is_on else batch

    def _track(self, batch: Batch) -> Batch:
        columns, found, offsets = batch.columns, batch.detections, batch.offsets
        owners = [self._streams.get(name) or self._add(name) for name in columns["stream"]]
        counts = [len(found.labels)] * len(batch)
        setups = list(map(_Setup, columns["settings"], columns["width"], columns["height"], counts))
        starts = _start_scores(batch)
        classes = found.class_id.astype(np.int64)
        boxes = found.xyxy.astype(float), found.confidence.astype(float), classes, starts
        found.tracker_id = ids = np.empty(len(found), np.int64)
        # A stream's arrays can be laid out anew only between two kernel calls.
        is_plain = all(own.setup == setup for own, setup in zip(owners, setups, strict=True))
        news: Columns = {"events": [], "counts": [], "outlines": []}
        earlier = list(column(batch, "events"))
        for start, end in [(0, len(batch))] if is_plain else pairwise(range(len(batch) + 1)):
            if owners[start].setup != setups[start]:
                owners[start].configure(setups[start], found.labels)
            part, times = owners[start:end], columns["time"][start:end]
            happened = _step(part, times, offsets[start : end + 1], boxes, ids)
            for index, own in enumerate(part, start):
                events = [own.counter.event(*row) for row in happened.get(index - start, ())]
                for event in events:
                    own.counter.look_for_twin(event, found[offsets[index] : offsets[index + 1]])
                news["events"].append([*events, *(earlier[index] or ())])
                news["counts"].append(own.counter.counts(setups[index].settings.shapes) or None)
                news["outlines"].append(own.counter.outlines or None)
        # Weak boxes were only there for the tracker.
        is_reported = (ids > 0) | (found.confidence >= starts.astype(np.float32))
        return batch_of(columns | news, found, offsets).select(is_reported)

    def _add(self, stream: str) -> _StreamTracker:
        self._streams[stream] = _StreamTracker(stream, self._totals_of(stream))
        return self._streams[stream]


def _start_scores(batch: Batch) -> Floats:
    """For each box, the score that starts a track: its class's threshold in its stream."""
    rules, bounds = [settings.rule for settings in batch.columns["settings"]], batch.offsets
    scores = np.repeat(np.array([rule.conf for rule in rules], float), bounds[1:] - bounds[:-1])
    for index, rule in enumerate(rules):
        if rule.conf_by_class:
            rows = slice(bounds[index], bounds[index + 1])
            scores[rows] = rule.conf_of(batch.detections.class_id[rows])
    return scores


def _step(
    owners: Sequence[_StreamTracker], times: list[float], offsets: Indices, boxes: Any, ids: Indices
) -> dict[int, list[list[float]]]:
    """Fills `ids`, and returns the kernel's events by frame."""
    steps = np.array([own.begin(time) for own, time in zip(owners, times, strict=True)], float)
    slots, done = np.empty(len(ids), np.int64), 0
    events: dict[int, list[list[float]]] = {}
    while True:
        rows = bytearray().join([own.places for own in owners[done:]])
        places = np.frombuffer(rows, np.int64).reshape(len(owners) - done, -1)
        count, happened = batched.track_batch(
            places, steps[done:], offsets[done:], *boxes, MOST_SLOTS, ids, slots
        )
        for *event, frame in happened.tolist():
            events.setdefault(done + int(frame), []).append(event)
        done += count
        if done == len(owners):
            return events
        owners[done].make_room(offsets[done + 1] - offsets[done])


def _compile(settings: StreamSettings) -> None:
    """With one empty frame, so that no live stream waits for the kernels."""
    notice = threading.Timer(_SLOW_S, log.info, ["Compiling the tracker (once)."])
    notice.start()
    frame: Columns = {"stream": [""], "time": [0.0], "width": [2], "height": [2]}
    frame["settings"] = [StreamSettings(settings.rule)]
    try:
        Tracking()._track(batch_of(frame, Detections.empty(), np.zeros(2, np.int64)))
    finally:
        notice.cancel()
