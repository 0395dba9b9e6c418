"""The output of a crop for each track."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pipeline.config.settings import Settings
from pipeline.session.outputs.base import Opener, Output
from pipeline.session.streams import AnySource
from pipeline.sinks import paths
from pipeline.sinks.files import OutputFiles
from pipeline.sinks.snapshots import SnapshotWriter


class SnapshotOutput(Output):
    """A folder with one crop of each track."""

    name = "snapshots"

    def __init__(
        self, settings: Settings, sources: Sequence[AnySource], files: OutputFiles
    ) -> None:
        super().__init__(settings, sources, files)
        assert settings.snapshots
        self._folder, self._stems = settings.snapshots, paths.FileStems()

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return bool(settings.snapshots)

    def folders_to_try(self) -> list[str]:
        return [str(Path(paths.with_date(self._folder)) / ".trial")]

    def recorder(self, source: AnySource, threads: int) -> Opener:
        return partial(SnapshotWriter, self._folder, self._stems.of(source.name))

    def forget(self, stream: str) -> None:
        self._stems.forget(stream)
