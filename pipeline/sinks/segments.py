"""A live stream's annotated video as a series of files, of which the oldest may be deleted."""

import logging
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple

import av

from pipeline.core.protocols import Picture, Recorder
from pipeline.core.results import Frame
from pipeline.errors import reason, writing
from pipeline.media.encoders import Encoding
from pipeline.media.muxing import Muxer
from pipeline.render.style import Style
from pipeline.sinks.video import SilentSource, SourceInfo, VideoWriter

log = logging.getLogger(__name__)

# In each segment's comment. Segments on users' disks carry it, so it must never change.
_MARK = "trt-video-pipeline segment"
_LONGEST_GAP_S = 10.0


class SegmentSeries(NamedTuple):
    """`out/lobby.mp4` stands for `out/lobby-20260131T235959Z.mp4` and its like."""

    path: str
    segment_s: float = 0.0
    retention_s: float | None = None

    def path_at(self, epoch_s: float, number: int = 1) -> Path:
        path, stamp = Path(self.path), f"{datetime.fromtimestamp(epoch_s, UTC):%Y%m%dT%H%M%SZ}"
        return path.with_stem(f"{path.stem}-{stamp}" + f"_{number}" * (number > 1))

    def create(self, epoch_s: float) -> Path:
        """A new, empty file: never one that is there."""
        for number in count(1):
            path = self.path_at(epoch_s, number)
            with writing(str(path)):
                path.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    path.touch(exist_ok=False)
                    break
        return path

    def delete_expired(self) -> None:
        """Only what has this series' name and, inside, the mark."""
        if self.retention_s is None:
            return
        path, cutoff = Path(self.path), time.time() - self.retention_s
        stem, suffix = re.escape(path.stem), re.escape(path.suffix)
        own = re.compile(rf"{stem}-[0-9]{{8}}T[0-9]{{6}}Z(_[0-9]+)?{suffix}")
        for file in path.parent.iterdir():
            try:
                is_old = own.fullmatch(file.name) and file.lstat().st_mtime < cutoff
                if is_old and file.is_file() and not file.is_symlink() and _is_marked(file):
                    file.unlink()
            except OSError as error:
                log.warning("Cannot delete the old segment %s: %s.", file, reason(error))


def _is_marked(file: Path) -> bool:
    with suppress(av.FFmpegError, UnicodeError), av.open(f"file:{file}") as container:
        return any(k.lower() == "comment" and v == _MARK for k, v in container.metadata.items())
    return False


class SegmentedWriter(Recorder):
    """A gap or a change of size also starts a segment, so that each one's name tells its time."""

    def __init__(
        self,
        series: SegmentSeries,
        source: SourceInfo,
        encoding: Encoding,
        style: Style,
        threads: int,
    ) -> None:
        self._series = series
        self._source = source
        self._making = (encoding, style, threads)
        self._writer: VideoWriter | None = None
        self._start = self._last = 0.0
        self._size = source.first.size

    def write(self, picture: Picture, frame: Frame) -> None:
        if (
            picture.time - self._start >= self._series.segment_s
            or picture.time - self._last > _LONGEST_GAP_S
            or picture.layout.size != self._size
        ):
            self.close()
        self._writer = self._writer or self._open(picture)
        self._writer.write(picture, frame)
        self._last = picture.time

    def rest(self) -> None:
        self.close()

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()

    def _open(self, picture: Picture) -> VideoWriter:
        self._start, self._size = picture.time, picture.layout.size
        age = time.monotonic() - picture.arrived if picture.arrived else 0
        path = str(self._series.create(time.time() - age))
        with writing(path):
            self._series.delete_expired()

        def muxer() -> Muxer:
            marked = Muxer(path)
            marked.container.metadata["comment"] = _MARK
            return marked

        return VideoWriter(muxer, SilentSource.like(self._source, picture.layout), *self._making)
