"""Tracking and counting for the streams of a run."""

import logging
import threading
from collections.abc import Collection, Sequence

from pipeline.analytics.kernels.assignment import Indices
from pipeline.analytics.stream import StreamAnalysis, track_batch
from pipeline.config.settings import Settings
from pipeline.config.shapes import ShapeSettings
from pipeline.core.heads import BoxHead
from pipeline.core.pictures import Size
from pipeline.core.protocols import Findings
from pipeline.core.results import Detections
from pipeline.errors import InputError, nearest
from pipeline.models.labels import class_ids
from pipeline.models.model import Model

log = logging.getLogger(__name__)

_SLOW_S = 2.0


class Analyses:
    """Making one checks the zones and lines against the model and the streams."""

    def __init__(self, settings: Settings, model: Model, streams: Collection[str]) -> None:
        if not isinstance(model.head(), BoxHead):
            raise InputError(f"{model.name} finds no boxes, so nothing can be tracked.")
        if both := settings.zones.keys() & settings.lines.keys():
            raise InputError(f"{min(both)} is both a zone and a line. Rename one.")
        self.by_stream: dict[str, StreamAnalysis] = {}
        self._shapes = settings.lines | settings.zones
        self._labels, self._conf = model.labels, settings.conf
        reported = model.selection(settings).class_ids
        may_come_later = settings.cameras is not None or settings.address_to_serve
        for name, shape in self._shapes.items():
            for class_id in class_ids(shape.classes, model.labels):
                if reported and class_id not in reported:
                    label = model.labels[class_id]
                    raise InputError(f"classes leaves out {label}, which {name} counts. Add it.")
            for stream in (stream for stream in shape.streams if stream not in streams):
                fault = f"{name} is for the stream {stream}, and there is none of that name."
                if not may_come_later:
                    raise InputError(f"{fault} {nearest(stream, streams)}")
                log.warning("%s", fault)

    def of(self, stream: str) -> StreamAnalysis:
        if stream not in self.by_stream:
            shapes = {n: s for n, s in self._shapes.items() if stream in (s.streams or [stream])}
            self.by_stream[stream] = StreamAnalysis(stream, shapes, self._labels, self._conf)
        return self.by_stream[stream]

    def track_batch(
        self, frames: Sequence[tuple[str, float, Size, bool]], found: Detections, offsets: Indices
    ) -> tuple[Indices, list[Findings]]:
        moments = [(self.of(name), time, size, is_drawn) for name, time, size, is_drawn in frames]
        return track_batch(moments, found, offsets)


def warm_up() -> None:
    """Compiles the kernels, so that no live stream waits for them."""
    notice = threading.Timer(_SLOW_S, log.info, ["Compiling the tracker (once)."])
    notice.start()
    line = ShapeSettings(points=((0, 0), (1, 1)))
    StreamAnalysis("", {"": line}, [""], 0.5).step(
        Detections._none(), 0.0, Size(2, 2), is_drawn=True
    )
    notice.cancel()
