"""Where each stream's tracks go: MOTChallenge files and snapshots."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from pipeline.config.settings import Settings
from pipeline.core.protocols import Recorder
from pipeline.errors import InputError
from pipeline.sinks import paths
from pipeline.sinks.files import STANDARD_OUTPUT
from pipeline.sinks.snapshots import SnapshotWriter

log = logging.getLogger(__name__)


class TrackOutputs:
    def __init__(self, settings: Settings, streams: Sequence[str]) -> None:
        self._snapshots, self._mot = settings.snapshots, settings.mot
        if self._snapshots and settings.blur:
            raise InputError("--snapshots would show what --blur hides. Use one or the other.")
        if self._mot == STANDARD_OUTPUT:
            raise InputError("--mot cannot go to standard output. Give a file.")
        self._mot = self._mot and paths.pattern_of(self._mot, ".txt")
        if self._mot and paths.NAME not in self._mot and len(streams) > 1:
            raise InputError(
                f"There are {len(streams)} streams and one MOT file. "
                f"Give --mot a folder, or a pattern like 'out/{paths.NAME}.txt'."
            )
        self.mot_paths: dict[str, str] = {}
        self._stems = paths.FileStems()
        for stream in streams:
            self.add(stream)

    @property
    def folders_to_try(self) -> list[str]:
        return [str(Path(self._snapshots) / ".trial")] if self._snapshots else []

    def add(self, stream: str) -> str | None:
        """Returns its MOT file, if that is new."""
        if not (self._mot or self._snapshots) or stream in self._stems:
            return None
        stem = self._stems.of(stream)
        if self._mot and self.mot_paths and paths.NAME not in self._mot:
            log.warning("%s gets no MOT file. For added cameras, give --mot a folder.", stream)
        elif self._mot:
            self.mot_paths[stream] = self._mot.replace(paths.NAME, stem)
        return self.mot_paths.get(stream)

    def forget(self, stream: str) -> None:
        self._stems.forget(stream)
        self.mot_paths.pop(stream, None)

    def recorder_for(self, stream: str, labels: Sequence[str]) -> Callable[[], Recorder] | None:
        if self._snapshots is None:
            return None
        return partial(SnapshotWriter, self._snapshots, self._stems.of(stream), labels)
