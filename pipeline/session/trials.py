"""All that a camera's model sees in one picture, so that the editor can try thresholds on it."""

import threading
from collections.abc import Callable

from msgspec.structs import replace

from pipeline.config.cameras import CameraSettings
from pipeline.config.options import MODEL, only
from pipeline.config.settings import Settings
from pipeline.core.pictures import Bytes, Size
from pipeline.core.results import Frame
from pipeline.models.model import Model
from pipeline.session.predictions import Predictions

LOWEST_SCORE = 0.05
_IDLE_S = 60.0


class Trials:
    """A second copy of the model, loaded while it is in use. The run's counts never notice it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loaded: tuple[object, Predictions] | None = None
        self._timer: threading.Timer | None = None

    def run(
        self,
        settings: Settings,
        model: Model,
        size: Size,
        own: CameraSettings,
        bgr: Callable[[], Bytes],
    ) -> Frame:
        settings = only(settings.for_camera(own), *MODEL, "rename", "region", "tile")
        settings = replace(settings, conf=LOWEST_SCORE)
        if not (settings.batch or settings.opt_batch or settings.min_batch > 1):
            settings = replace(settings, batch=1)  # the same engine, in little memory
        with self._lock:
            if self._loaded is None or self._loaded[0] != (settings, size):
                self._unload()
                self._loaded = (settings, size), Predictions(settings, model, size)
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(_IDLE_S, self.close)
            self._timer.daemon = True
            self._timer.start()
            return self._loaded[1].queue.submit(bgr(), may_wait=True).result()

    def close(self) -> None:
        with self._lock:
            self._unload()

    def _unload(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._loaded:
            self._loaded[1].close()
            self._loaded = None
