"""Files with a row for each object."""

import csv
import logging
import shutil
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import msgspec

from pipeline.core.rows import COLUMNS, Row, in_order
from pipeline.errors import RunError, writing
from pipeline.sinks.csv import encode_table
from pipeline.sinks.files import is_borrowed
from pipeline.sinks.lines import LineFiles

log = logging.getLogger(__name__)

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


class ObjectFiles:
    """JSON lines or CSV, by the ending. A CSV file gains columns when a zone or line is added."""

    def __init__(self, lines: LineFiles, columns: Sequence[str]) -> None:
        self._lines, self._columns = lines, list(columns)
        self._is_json = Path(lines.pattern).suffix.lower() in _JSON_SUFFIXES
        self._piped: set[str] = set()  # which have had their header, and cannot be changed
        self._left_out: set[str] = set()
        for path in () if self._is_json else lines.first_paths:
            self._columns_of(path, columns)

    def write(self, row: Row, stream: str, utc: datetime | None) -> None:
        path = self._lines.path_for(stream, utc)
        if self._is_json:
            line = msgspec.json.encode(dict.fromkeys(self._columns) | row) + b"\n"
        else:
            line = encode_table([map(row.get, self._columns_of(path, list(row)))])
        self._lines.file(path).write(line)

    def _columns_of(self, path: str, needed: Sequence[str]) -> list[str]:
        """It reads the header each time, as others may have emptied or rotated the file."""
        file = self._lines.file(path)
        if is_borrowed(path):
            if path not in self._piped:
                self._piped.add(path)
                file.write(encode_table([self._columns]))
            for name in set(needed) - {*self._columns, *self._left_out}:
                self._left_out.add(name)
                log.warning("--objects has no column %s, as its header has gone out.", name)
            return self._columns
        with writing(path):
            header = next(csv.reader([file.first_line().decode("utf-8-sig", "replace")]))
        if not header:
            header = in_order([*self._columns, *needed])
            file.write(encode_table([header]))
        elif header[: len(COLUMNS)] != list(COLUMNS):
            raise RunError(f"cannot append to {path}: it has other columns. Move it away.")
        elif more := [name for name in needed if name not in header]:
            self._lines.close_file(path)
            with writing(path):
                _add_columns(Path(path).resolve(), more)
            header += more
        return header


def _add_columns(path: Path, names: list[str]) -> None:
    """Beside it, so that a kill leaves one file or the other."""
    wider = path.with_name(f".{path.name}.new")
    with (
        path.open(encoding="utf-8", errors="surrogateescape", newline="") as old,
        wider.open("w", encoding="utf-8", errors="surrogateescape", newline="") as new,
    ):
        rows, writer = csv.reader(old), csv.writer(new)
        writer.writerow([*next(rows), *names])
        writer.writerows([*row, *[""] * len(names)] for row in rows)
    shutil.copymode(path, wider)
    wider.replace(path)
