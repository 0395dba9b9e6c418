"""The outputs that are one text file for the whole run: JSON lines, CSV and the report."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.config.settings import Settings
from pipeline.core.heads import DepthHead
from pipeline.core.results import Batch
from pipeline.errors import InputError, writing
from pipeline.session.outputs.base import Content, Output
from pipeline.session.streams import AnySource
from pipeline.sinks.csv import CsvRows
from pipeline.sinks.files import STANDARD_OUTPUT, OutputFiles
from pipeline.sinks.jsonl import JsonLines
from pipeline.web.control import Control


class _TextOutput(Output):
    """A file, or standard output, that one setting names."""

    setting: str

    def __init__(
        self, settings: Settings, sources: Sequence[AnySource], files: OutputFiles
    ) -> None:
        super().__init__(settings, sources, files)
        self.path: str = getattr(settings, self.setting)
        self.paths = [] if self.path == STANDARD_OUTPUT else [self.path]

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return bool(getattr(settings, cls.setting))

    def open(self, run: Control) -> None:
        self.files.prepare((), claim=self.paths)


class JsonLinesOutput(_TextOutput):
    """A line for each frame."""

    setting = "jsonl"

    def open(self, run: Control) -> None:
        super().open(run)
        self._lines = JsonLines(self.path)

    def write(self, batch: Batch) -> None:
        self._lines.write(batch)

    def close(self) -> None:
        self._lines.close()


class CsvOutput(_TextOutput):
    """A row for each detection."""

    setting = "csv"

    def check(self, content: Content) -> None:
        super().check(content)
        if isinstance(content.head, DepthHead):
            raise InputError("A depth map does not fit CSV. Use -o or --jsonl.")

    def open(self, run: Control) -> None:
        super().open(run)
        self._rows = CsvRows(self.path, has_data=self.content.has_data)

    def write(self, batch: Batch) -> None:
        self._rows.write(batch)

    def close(self) -> None:
        self._rows.close()


class ReportOutput(_TextOutput):
    """What became of every frame."""

    setting = "report"

    def check(self, content: Content) -> None:
        """It holds no results, so any model will do."""

    def finish(self, report: dict[str, Any]) -> None:
        text = json.dumps(report, indent=2)
        with writing(self.path):
            if self.path == STANDARD_OUTPUT:
                print(text, flush=True)
            else:
                Path(self.path).write_text(text + "\n")
