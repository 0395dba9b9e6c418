"""From one stream's detections to what is hidden in each frame, looking a few seconds both ways."""

import itertools
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from pipeline.analytics.tracker import Tracker
from pipeline.config.text import printable
from pipeline.core.detections import details_of
from pipeline.core.masks import Rle, Window
from pipeline.core.overlaps import iou
from pipeline.core.results import Frame
from pipeline.transcode.saved import Box, Line

Corners = NDArray[np.float64]

_RUN_ON_S = 0.5
_LONGEST_GAP_S = 2.0  # the tracker gives up sooner
_LOOK_AHEAD_S = _LONGEST_GAP_S + _RUN_ON_S
_JOINS_WITHIN_S, _JOINING_IOU = 0.35, 0.3
_NEARBY_S = 0.11
_SURE_MASK = 0.4  # a weaker detection's mask may lack half of its object


class _Sighting(NamedTuple):
    """A track in one frame."""

    time: float
    box: Corners
    score: float
    mask: Rle | None


@dataclass(eq=False)
class _Track:
    """Its sightings around the frames that are still to be planned."""

    number: int
    label: str
    is_confirmed: bool = False
    seen: list[_Sighting] = field(default_factory=list)


class Planner:
    """Every box that reaches `conf` is hidden, even if it is seen only once."""

    def __init__(self, conf: float, margin: float) -> None:
        self._conf, self._margin = conf, margin
        self._numbers = itertools.count(1)
        self._tracker, self._size = Tracker(conf=conf), (0, 0)
        self._tracks: list[_Track] = []
        self._by_id: dict[int, _Track] = {}
        self._waiting: deque[Line] = deque()

    def add(self, frame: Frame, *, is_cut: bool) -> Iterator[Line]:
        """Yields the lines of the frames that no later one can change."""
        if is_cut or (frame.width, frame.height) != self._size:
            yield from self.rest()
            self._tracker, self._tracks, self._by_id = Tracker(conf=self._conf), [], {}
            self._size = frame.width, frame.height
        found, now = frame.detections, frame.time
        ids = self._tracker.update(found.xyxy, found.confidence, found.class_id, now).tolist()
        masks = details_of(found).get("mask", [None] * len(found))
        for row, (track_id, score) in enumerate(zip(ids, found.confidence.tolist(), strict=True)):
            if track_id > 0 or score >= self._conf:
                sighting = _Sighting(now, found.xyxy[row].astype(float), score, masks[row])
                label = found.labels[found.class_id[row]]
                self._track_for(track_id, label, sighting).seen.append(sighting)
        file = frame.file and printable(frame.file)
        self._waiting.append(Line(frame.stream, frame.index, round(now, 6), *self._size, [], file))
        while self._waiting[0].time < now - _LOOK_AHEAD_S:
            yield self._planned(self._waiting.popleft())

    def rest(self) -> Iterator[Line]:
        while self._waiting:
            yield self._planned(self._waiting.popleft())

    def _track_for(self, track_id: int, label: str, sighting: _Sighting) -> _Track:
        """The tracker gives an id only after a few frames, and those before belong to it too."""
        if track := self._by_id.get(track_id):
            return track
        young = [
            one
            for one in self._tracks
            if not one.is_confirmed and one.label == label
            if 0 < sighting.time - one.seen[-1].time <= _JOINS_WITHIN_S
        ]
        overlaps = iou(
            sighting.box[None], np.reshape([one.seen[-1].box for one in young], (-1, 4))
        )[0]
        if overlaps.max(initial=0) >= _JOINING_IOU:
            track = young[overlaps.argmax()]
        else:
            self._tracks.append(track := _Track(next(self._numbers), label))
        if track_id > 0:
            track.is_confirmed, self._by_id[track_id] = True, track
        return track

    def _planned(self, line: Line) -> Line:
        oldest = line.time - _LOOK_AHEAD_S
        self._tracks = [track for track in self._tracks if track.seen[-1].time >= oldest]
        self._by_id = {key: own for key, own in self._by_id.items() if own.seen[-1].time >= oldest}
        for track in self._tracks:
            del track.seen[: bisect_left(track.seen, oldest, key=_time_of)]
            if box := self._hidden(track, line.time):
                line.detections.append(box)
        return line

    def _hidden(self, track: _Track, time: float) -> Box | None:
        seen = track.seen
        at = bisect_left(seen, time - 1e-5, key=_time_of)
        before, after = seen[at - 1] if at else None, seen[at] if at < len(seen) else None
        own = after if after and after.time < time + 1e-5 else None
        if (
            own
            and own.mask
            and own.score >= _SURE_MASK
            and (window := own.mask.window()).pixels.size
        ):
            window = self._grown(window)
            rows, columns = window.place
            corners = columns.start, rows.start, columns.stop, rows.stop
            mask = Rle.of(window, own.mask.size)
            return Box(box=corners, label=track.label, track_id=track.number, mask=mask)
        # A box may hold only the head of somebody who is half covered, so its neighbours count too.
        near = [one for one in seen[max(0, at - 4) : at + 5] if abs(one.time - time) < _NEARBY_S]
        boxes = [one.box for one in near] if own else []
        if not own and before and after and after.time - before.time <= _LONGEST_GAP_S:
            share = (time - before.time) / (after.time - before.time)
            boxes = [before.box + share * (after.box - before.box)]
            boxes += [one.box for one in (before, after) if abs(one.time - time) <= _RUN_ON_S / 2]
        elif not own:
            for end, side in ((before, seen[:at]), (after, seen[at:])):
                if end and abs(time - end.time) <= _RUN_ON_S + 1e-3:
                    boxes += [end.box, _run_on(end, side, time)]
        if not boxes:
            return None
        low, high = np.min(boxes, axis=0)[:2], np.max(boxes, axis=0)[2:]
        width, height = np.max(np.diff(np.reshape(boxes, (-1, 2, 2)), axis=1)[:, 0], axis=0)
        margins = self._margin * np.array([max(width, 0), max(height / 2, min(width, height))])
        x1, y1 = np.floor(low - margins).clip(0, self._size).astype(int).tolist()
        x2, y2 = np.ceil(high + margins).clip(0, self._size).astype(int).tolist()
        return Box(box=(x1, y1, x2, y2), label=track.label, track_id=track.number)

    def _grown(self, window: Window) -> Window:
        reach = max(2, round(self._margin * min(window.pixels.shape)))
        outside = np.pad(~window.pixels, reach, constant_values=True).astype(np.uint8)
        pixels = cv2.distanceTransform(outside, cv2.DIST_L2, 3) <= reach
        left, top = window.left - reach, window.top - reach
        pixels = pixels[max(0, -top) : self._size[1] - top, max(0, -left) : self._size[0] - left]
        return Window(max(0, left), max(0, top), pixels)


def _time_of(sighting: _Sighting) -> float:
    return sighting.time


def _run_on(end: _Sighting, side: list[_Sighting], time: float) -> Corners:
    """Where it would be, at the speed that it had near that end."""
    near = [one for one in side if abs(one.time - end.time) <= _RUN_ON_S]
    first, last = near[0], near[-1]
    if first is last:
        return end.box
    moved = (last.box - first.box).reshape(2, 2).mean(axis=0)
    # At least a fifth of a second, or two frames' jitter would send it far away.
    speed = np.tile(moved, 2) / max(last.time - first.time, 0.2)
    return np.asarray(end.box + speed * (time - end.time))
