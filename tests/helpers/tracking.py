"""The tracking step, fed with the boxes of one stream."""

import numpy as np

from pipeline.analytics.tracking import Tracking
from pipeline.core.results import batch_of
from pipeline.core.stream_settings import Shape, StreamSettings
from pipeline.models.selection import ClassMap


class TrackedStream:
    def __init__(self, shapes, labels, conf=0.25, **options):
        """`shapes` are checked zones and lines."""
        self.labels = labels = tuple(labels)
        classes = ClassMap(labels, labels, {}, ())
        shapes = {n: Shape(s.points, classes.ids(s.classes), s.anchor) for n, s in shapes.items()}
        self.settings = StreamSettings(classes.rule(conf, is_tracked=True), (), shapes, True)
        self.tracking = Tracking(**options)
        self.tracking.prepare(self.settings)

    def step(self, found, time, size):
        return self.batch(found, time, size).frames[0]

    def batch(self, found, time, size):
        found.labels = self.labels
        place = {"stream": "a", "index": 0, "time": time, "settings": self.settings}
        columns = {name: [value] for name, value in (place | size._asdict()).items()}
        return self.tracking(batch_of(columns, found, np.int64([0, len(found)])))

    def summary(self):
        return self.tracking.summary("a", self.settings)
