"""The output of a crop for each track."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pipeline.config.settings import Settings
from pipeline.config.text import printable
from pipeline.core.events import Event
from pipeline.core.results import Batch, column
from pipeline.core.rows import row_of
from pipeline.core.steps import GONE, Step
from pipeline.session.outputs.base import Opener, Output
from pipeline.session.streams import AnySource
from pipeline.sinks import paths
from pipeline.sinks.files import OutputFiles
from pipeline.sinks.snapshots import SnapshotNames, SnapshotWriter


class SnapshotOutput(Output):
    """A folder with one crop of each track."""

    name = "snapshots"

    def __init__(
        self, settings: Settings, sources: Sequence[AnySource], files: OutputFiles
    ) -> None:
        super().__init__(settings, sources, files)
        assert settings.snapshots
        self._folder, self._stems = settings.snapshots, paths.FileStems()
        self._naming = _Naming()

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return bool(settings.snapshots)

    def folders_to_try(self) -> list[str]:
        return [str(Path(paths.with_date(self._folder)) / ".trial")]

    def step(self) -> Step:
        return self._naming

    def recorder(self, source: AnySource, threads: int) -> Opener:
        names = SnapshotNames(self._folder, self._stems.of(source.name))
        self._naming.names[source.name] = names
        return partial(SnapshotWriter, names)

    def forget(self, stream: str) -> None:
        self._stems.forget(stream)


class _Naming(Step):
    """Tells the writers who has gone, and gives each row the path of its crop."""

    def __init__(self) -> None:
        self.names: dict[str, SnapshotNames] = {}

    def __call__(self, batch: Batch) -> Batch:
        frames = (column(batch, name) for name in ("stream", "time", "events", GONE))
        for stream, time, events, gone in zip(*frames, strict=True):
            if gone:
                self._name(stream, events or ())
                self.names[stream].gone.extend((time, track) for track in gone)
        return batch

    def last_events(self, stream: str | None, earlier: list[Event]) -> list[Event]:
        for event in earlier:
            self._name(event["stream"], [event])
        return earlier

    def forget(self, stream: str) -> None:
        self.names.pop(stream, None)

    def _name(self, stream: str, events: Sequence[Event]) -> None:
        for event in filter(row_of, events):
            path = self.names[stream].path_of(event["track_id"], event["label"])
            event["snapshot"] = printable(str(path))
