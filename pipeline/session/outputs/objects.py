"""The output of a row for each object."""

import threading
from collections.abc import Sequence
from datetime import datetime

from pipeline.config.cameras import CameraSettings
from pipeline.config.settings import Settings
from pipeline.core.events import Event
from pipeline.core.rows import columns_for, row_of
from pipeline.errors import InputError, RunError
from pipeline.session.outputs.results import LinesOutput
from pipeline.session.streams import AnySource
from pipeline.sinks.files import OutputFiles
from pipeline.sinks.objects import ObjectFiles
from pipeline.web.control import Control


class ObjectsOutput(LinesOutput):
    """It takes the rows from their events, as the last of a camera's belong to no frame."""

    name = "objects"

    def __init__(
        self, settings: Settings, sources: Sequence[AnySource], files: OutputFiles
    ) -> None:
        super().__init__(settings, sources, files)
        self._lock = threading.Lock()

    def open(self, run: Control) -> None:
        super().open(run)
        stated: list[Settings | CameraSettings] = [self.settings, *(self.settings.cameras or {}).values()]
        zones = (name for own in stated for name in own.zones or ())
        lines = (name for own in stated for name in own.lines or ())
        try:
            self._rows = ObjectFiles(
                self.lines, columns_for(zones, lines, self.content.style.notes)
            )
        except RunError as error:
            self.lines.close()
            raise InputError(str(error).replace("cannot", "Cannot", 1)) from None

    def announce(self, event: Event) -> None:
        if row := row_of(event):
            utc = datetime.fromisoformat(row["end_utc"]) if row["end_utc"] else None
            with self._lock:
                self._rows.write(row, event["stream"], utc)
