"""The output of a row for each object."""

import threading
from collections.abc import Sequence

from pipeline.config.cameras import CameraSettings
from pipeline.config.settings import Settings
from pipeline.core.events import Event
from pipeline.core.results import Batch, events_of
from pipeline.core.rows import columns_for, row_of
from pipeline.errors import InputError, RunError
from pipeline.session.outputs.results import LinesOutput
from pipeline.session.streams import AnySource
from pipeline.sinks.files import OutputFiles
from pipeline.sinks.objects import ObjectFiles
from pipeline.web.control import Control


class ObjectsOutput(LinesOutput):
    """CSV or JSON lines, from the `ended` events."""

    name = "objects"

    def __init__(
        self, settings: Settings, sources: Sequence[AnySource], files: OutputFiles
    ) -> None:
        super().__init__(settings, sources, files)
        self._lock = threading.Lock()
        self._written: set[tuple[str, int]] = set()  # with their batch, and yet to be announced

    def open(self, run: Control) -> None:
        super().open(run)
        stated: list[Settings | CameraSettings] = [
            self.settings,
            *(self.settings.cameras or {}).values(),
        ]
        zones = (name for own in stated for name in own.zones or ())
        lines = (name for own in stated for name in own.lines or ())
        try:
            self._rows = ObjectFiles(
                self.lines, columns_for(zones, lines, self.content.style.notes)
            )
        except RunError as error:
            self.lines.close()
            raise InputError(str(error).replace("cannot", "Cannot", 1)) from None

    def write(self, batch: Batch) -> None:
        """All at once, as each write gives up the GIL."""
        if rows := list(filter(None, map(row_of, events_of(batch)))):
            with self._lock:
                self._rows.write(rows)
            self._written = {(row["stream"], row["track_id"]) for row in rows}

    def announce(self, event: Event) -> None:
        """The last rows of a camera belong to no frame."""
        if row := row_of(event):
            if (key := (row["stream"], row["track_id"])) in self._written:
                self._written.discard(key)
                return
            with self._lock:
                self._rows.write([row])
