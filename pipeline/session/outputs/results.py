"""The outputs that are text: JSON lines, CSV, MOTChallenge files and the report."""

import json
import logging
import sys
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from pipeline.config.settings import Settings
from pipeline.core.heads import DepthHead, EmbedHead
from pipeline.core.results import Batch
from pipeline.errors import InputError
from pipeline.runtime.terminal import has_room
from pipeline.session.outputs.base import Content, Output
from pipeline.session.streams import AnySource
from pipeline.sinks import csv, jsonl, paths
from pipeline.sinks.files import STANDARD_OUTPUT, OutputFiles
from pipeline.sinks.lines import LineFile, LineFiles
from pipeline.sinks.mot import mot_rows
from pipeline.web.control import Control

log = logging.getLogger(__name__)


class LinesOutput(Output):
    """The files, or standard output, that the setting `name` gives."""

    def __init__(
        self, settings: Settings, sources: Sequence[AnySource], files: OutputFiles
    ) -> None:
        super().__init__(settings, sources, files)
        self.lines = LineFiles(self.pattern(), [source.name for source in sources], files)
        self.paths = [path for path in self.lines.first_paths if path != STANDARD_OUTPUT]

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return bool(getattr(settings, cls.name))

    def pattern(self) -> str:
        return str(getattr(self.settings, self.name))

    def open(self, run: Control) -> None:
        self.lines.open()

    def add_stream(self, source: AnySource) -> None:
        self.lines.add_stream(source.name)

    def forget(self, stream: str) -> None:
        self.lines.forget(stream)

    def close(self) -> None:
        self.lines.close()


class JsonLinesOutput(LinesOutput):
    """A line for each frame."""

    name = "jsonl"

    def write(self, batch: Batch) -> None:
        self.lines.write(batch, jsonl.records_of(batch), jsonl.encode_lines)


class CsvOutput(LinesOutput):
    """A row for each detection."""

    name = "csv"

    def check(self, content: Content) -> None:
        super().check(content)
        if isinstance(content.head, DepthHead):
            raise InputError("A depth map does not fit CSV. Use -o or --jsonl.")
        if isinstance(content.head, EmbedHead):
            raise InputError("An embedding does not fit CSV. Use --jsonl.")

    def open(self, run: Control) -> None:
        self.lines.open(csv.header(self.content.details, has_data=self.content.has_data))

    def write(self, batch: Batch) -> None:
        rows = csv.rows_of(batch, self.content.details, has_data=self.content.has_data)
        self.lines.write(batch, rows, csv.encode_rows)


class MotOutput(LinesOutput):
    """A MOTChallenge file for each stream."""

    name = "mot"

    def __init__(
        self, settings: Settings, sources: Sequence[AnySource], files: OutputFiles
    ) -> None:
        if settings.mot == STANDARD_OUTPUT:
            raise InputError("--mot cannot go to standard output. Give a file.")
        super().__init__(settings, sources, files)
        self._is_one_file = paths.NAME not in self.lines.pattern
        if self._is_one_file and len(sources) > 1:
            raise InputError(
                f"There are {len(sources)} streams and one MOT file. "
                f"Give --mot a folder, or a pattern like 'out/{paths.NAME}.txt'."
            )
        self._owner = sources[0].name if sources else None  # of the one file

    def pattern(self) -> str:
        return paths.pattern_of(super().pattern(), ".txt")

    def add_stream(self, source: AnySource) -> None:
        super().add_stream(source)
        self._owner = self._owner or source.name
        if self._is_one_file and source.name != self._owner:
            log.warning("%s gets no MOT file. For added cameras, give --mot a folder.", source.name)

    def write(self, batch: Batch) -> None:
        rows = [
            b"" if self._is_one_file and frame.stream != self._owner else mot_rows(frame)
            for frame in batch
        ]
        self.lines.write(batch, rows, b"".join)


class ReportOutput(Output):
    """What became of every frame."""

    name = "report"

    def __init__(
        self, settings: Settings, sources: Sequence[AnySource], files: OutputFiles
    ) -> None:
        super().__init__(settings, sources, files)
        assert settings.report
        self._path = paths.with_date(settings.report)
        self.paths = [] if self._path == STANDARD_OUTPUT else [self._path]

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return bool(settings.report)

    def check(self, content: Content) -> None:
        """It holds no results, so any model will do."""

    def open(self, run: Control) -> None:
        self.files.prepare((), claim=self.paths)

    def finish(self, report: dict[str, Any]) -> None:
        if self.paths or not report["stuck"] or has_room(sys.stdout):
            with closing(LineFile(self._path)) as file:
                file.write(json.dumps(report, indent=2).encode() + b"\n")
