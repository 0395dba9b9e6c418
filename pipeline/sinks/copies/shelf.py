"""A folder of copied video: the names of its files, and when they go."""

import heapq
import logging
import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path

from pipeline.errors import reason
from pipeline.sinks.paths import time_stamp
from pipeline.sinks.segments import mark_of

log = logging.getLogger(__name__)


class Shelf:
    """Each camera has a folder in it. Files are named relative to it, with forward slashes."""

    def __init__(
        self, folder: str, kind: str, retention_s: float | None, most_bytes: int | None = None
    ) -> None:
        self.folder = Path(folder)
        # In each file's comment. Files on users' disks carry it, so it must never change.
        self._mark = f"trt-video-pipeline {kind} of"
        self._suffixes = "mkv|mov" if kind == "recording" else "mp4|jpg"
        self._retention_s, self.most_bytes = retention_s, most_bytes
        self._oldest: list[tuple[float, str, int, str]] = []  # a heap: time, name, size and camera
        self._bytes = 0
        self._scanned: set[str] = set()
        self._last: dict[str, tuple[str, int]] = {}
        self._lock = threading.Lock()

    def mark(self, camera: str) -> str:
        return f"{self._mark} {camera}"

    def new_name(self, stem: str, epoch_s: float, suffix: str) -> str:
        """It touches no disk, as a camera's reader calls it."""
        stamp = time_stamp(epoch_s)
        with self._lock:
            before, number = self._last.get(stem + suffix, ("", 0))
            number = number + 1 if stamp == before else 1
            self._last[stem + suffix] = stamp, number
        return f"{stem}/{stem}-{stamp}{f'_{number}' * (number > 1)}{suffix}"

    def create(self, name: str) -> str:
        """Never in place of a file that is there."""
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
        return str(path)

    def scan(self, stem: str, camera: str) -> None:
        """Takes on the files of earlier runs."""
        if stem in self._scanned or not (self._retention_s or self.most_bytes):
            return
        self._scanned.add(stem)
        own = re.compile(
            rf"{re.escape(stem)}-[0-9]{{8}}T[0-9]{{6}}Z(_[0-9a-f]+)?\.({self._suffixes})"
        )
        with suppress(OSError), os.scandir(self.folder / stem) as entries:
            for entry in entries:
                if own.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    self.add(f"{stem}/{entry.name}", camera)

    def add(self, name: str, camera: str) -> None:
        """A file that is finished."""
        if self._retention_s or self.most_bytes:
            with suppress(OSError):
                status = (self.folder / name).stat()
                heapq.heappush(self._oldest, (status.st_mtime, name, status.st_size, camera))
                self._bytes += status.st_size

    def trim(self, growing_bytes: int = 0) -> None:
        """A video goes only if it has its camera's mark."""
        cutoff = time.time() - self._retention_s if self._retention_s else 0
        while self._oldest and (
            self._oldest[0][0] < cutoff
            or (self.most_bytes and self._bytes + growing_bytes > self.most_bytes)
        ):
            _, name, size, camera = heapq.heappop(self._oldest)
            self._bytes, path = self._bytes - size, self.folder / name
            try:
                if not size or name.endswith(".jpg") or mark_of(path) == self.mark(camera):
                    path.unlink(missing_ok=True)
                elif path.exists():
                    log.warning("%s is old, but lacks the mark of %s, and stays.", path, camera)
            except OSError as error:
                log.warning("Cannot delete the old file %s: %s.", path, reason(error))
