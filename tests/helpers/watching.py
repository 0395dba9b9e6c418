"""A live run that goes on while the test acts."""

import threading
import time
from collections import defaultdict
from contextlib import contextmanager

from pipeline import Pipeline
from tests.helpers import media
from tests.helpers.servers import eventually


class Watched:
    def __init__(self, video):
        self.video, self.frames = video, defaultdict(list)

    def ledger(self, name):
        return next(s for s in self.video.stats()["streams"] if s["name"] == name)

    def more(self, name, count=1, seconds=30):
        """The stream's next frames."""
        known = len(self.frames[name])
        eventually(lambda: len(self.frames[name]) >= known + count, seconds)
        return self.frames[name][known : known + count]

    def fault(self, name):
        return eventually(lambda: self.ledger(name)["fault"])


@contextmanager
def watching(*arguments, **settings):
    """Also checks that it stops in time, and that its ledger adds up."""

    def read():
        for frame in video:
            watched.frames[frame.stream].append(frame)

    with Pipeline(*arguments, **settings) as video:
        watched, reader = Watched(video), threading.Thread(target=read)
        reader.start()
        try:
            yield watched
        finally:
            stopped_at = time.monotonic()
            video.stop()
            reader.join()
    assert time.monotonic() - stopped_at < 5
    for stream in video.stats()["streams"]:
        frames = watched.frames[stream["name"]]
        assert stream["delivered"] == len(frames)
        assert stream["decoded"] == stream["delivered"] + stream["skipped"] + stream["dropped"]
        assert [f.index for f in frames] == sorted({f.index for f in frames})


def scene_of(frame):
    """Which `media.scene` it shows. Fails on a picture that is none of them."""
    x, y = frame.detections.xyxy[0, :2] * media.WIDTH / frame.width / media.CELL
    index = round(x) + 8 * round(y)
    assert frame.detections.class_id.tolist() == [index % 3]
    return index
