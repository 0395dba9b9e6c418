"""Where each stream's tracks go: MOTChallenge files and snapshots."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pipeline.config.settings import Settings
from pipeline.core.results import Batch
from pipeline.errors import InputError
from pipeline.session.outputs.base import Opener, Output
from pipeline.session.streams import AnySource
from pipeline.sinks import paths
from pipeline.sinks.files import STANDARD_OUTPUT, OutputFiles
from pipeline.sinks.mot import MotFiles
from pipeline.sinks.snapshots import SnapshotWriter
from pipeline.web.control import Control

log = logging.getLogger(__name__)


class MotOutput(Output):
    """A MOTChallenge file for each stream."""

    def __init__(
        self, settings: Settings, sources: Sequence[AnySource], files: OutputFiles
    ) -> None:
        super().__init__(settings, sources, files)
        assert settings.mot
        if settings.mot == STANDARD_OUTPUT:
            raise InputError("--mot cannot go to standard output. Give a file.")
        self._pattern = paths.pattern_of(settings.mot, ".txt")
        if paths.NAME not in self._pattern and len(sources) > 1:
            raise InputError(
                f"There are {len(sources)} streams and one MOT file. "
                f"Give --mot a folder, or a pattern like 'out/{paths.NAME}.txt'."
            )
        self._stems = paths.FileStems()
        self._by_stream = {source.name: self._path_for(source.name) for source in sources}
        self._writer = MotFiles(self._by_stream.get)
        self.paths = list(self._by_stream.values())

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return bool(settings.mot)

    def open(self, run: Control) -> None:
        self.files.prepare((), claim=self.paths)

    def add_stream(self, source: AnySource) -> None:
        if source.name in self._by_stream:
            return
        if self._by_stream and paths.NAME not in self._pattern:
            log.warning("%s gets no MOT file. For added cameras, give --mot a folder.", source.name)
            return
        self.files.claim_late(path := self._path_for(source.name))
        self._by_stream[source.name] = path

    def write(self, batch: Batch) -> None:
        self._writer.write(batch)

    def forget(self, stream: str) -> None:
        self._stems.forget(stream)
        self._by_stream.pop(stream, None)

    def close(self) -> None:
        self._writer.close()

    def _path_for(self, stream: str) -> str:
        return self._pattern.replace(paths.NAME, self._stems.of(stream))


class SnapshotOutput(Output):
    """A folder with one crop of each track."""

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
        return [str(Path(self._folder) / ".trial")]

    def recorder(self, source: AnySource, threads: int) -> Opener:
        return partial(SnapshotWriter, self._folder, self._stems.of(source.name))

    def forget(self, stream: str) -> None:
        self._stems.forget(stream)
