"""Goes through files for the frames worth labelling, and then reads only those again."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from msgspec.structs import replace

from pipeline.config.options import FILTERS, MODEL, only
from pipeline.config.settings import Settings
from pipeline.core.heads import BoxHead
from pipeline.core.pictures import Bytes
from pipeline.core.protocols import TIME_SLACK_S
from pipeline.core.results import Batch, batch_of, column
from pipeline.core.steps import Step
from pipeline.errors import InputError, reason
from pipeline.outputs.files import write_whole
from pipeline.outputs.paths import FileStems
from pipeline.runtime.host import core_count
from pipeline.sources.discover import pictures_from
from pipeline.tools.dataset.doubts import Candidate, DoubtFinder
from pipeline.tools.dataset.layouts import IMAGES, label_files
from pipeline.tools.dataset.shortlist import Shortlist
from pipeline.tools.footage import SECOND, Footage

log = logging.getLogger(__name__)

READING = ("max_fps", "start", "end")
_USED = ("sources", "decoder", *MODEL, *FILTERS, *READING)
_WEAK = "weak"  # a column: each frame's boxes before the tracker leaves the weak ones out
_IN_RESERVE = 4  # frames for each that is wanted, as some turn out to look alike
_THUMBNAIL, _UNLIKE_LEVELS = (64, 64), 12  # in one cell at least
_MOST_READERS = 8


class Picker:
    """Making one opens the files, reads the models and makes the folder."""

    def __init__(self, each: Sequence[Settings], folder: Path, count: int) -> None:
        first, *second = (only(settings, *_USED) for settings in each)
        self.footage = footage = Footage(replace(first, track=True), *second)
        for model in footage.models:
            if not isinstance(model.head(), BoxHead):
                raise InputError(f"{model.name} finds no boxes. Give a detector.")
        has_images = any(source.paths for source in footage.streams.sources.values())
        if has_images and any(getattr(first, name) for name in READING):
            raise InputError("--max-fps, --start and --end are for videos. Leave them out.")
        shared = footage.shared_classes() if second else set()
        footage.setup.steps.insert(0, _KeepWeakBoxes())
        rule = footage.setup.resolver.top_level.rule
        assert rule
        self._finders = {name: DoubtFinder(rule, shared) for name in footage.streams.sources}
        self._folder, self._count, self._shortlist = folder, count, Shortlist(_IN_RESERVE * count)
        self.frame_count = self.unread = 0
        _make_empty(folder)

    def look(self, advance: Callable[[int], None]) -> None:
        def take(batch: Batch) -> None:
            rows = zip(batch, batch.columns[_WEAK], column(batch, SECOND), strict=True)
            for frame, weak, second in rows:
                for candidate in self._finders[frame.stream].add(frame, weak, second):
                    self._shortlist.add(candidate)
            self.frame_count += len(batch)
            advance(len(batch))

        self.footage.run(take)

    def write(self, layout: str, advance: Callable[[], None]) -> list[Candidate]:
        """Returns those that it wrote. They are fewer than wanted if the others look alike."""
        for finder in self._finders.values():
            for candidate in finder.finish():
                self._shortlist.add(candidate)
        picked, stems = dict[str, Candidate](), FileStems()
        thumbnails = np.empty((self._count, *_THUMBNAIL, 3), np.uint8)
        for candidate, bgr in self._with_pictures(self._shortlist.ranked()):
            small = cv2.resize(bgr, _THUMBNAIL, interpolation=cv2.INTER_AREA)
            earlier = thumbnails[: len(picked)]
            if any(cv2.norm(small, other, cv2.NORM_INF) < _UNLIKE_LEVELS for other in earlier):
                continue
            thumbnails[len(picked)], frame = small, candidate.frame
            number = candidate.page if frame.file else frame.index
            picked[name := f"{stems.of(frame.file or frame.stream)}_{number:06}.jpg"] = candidate
            jpeg = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, 95))[1]
            write_whole(str(self._folder / IMAGES / name), jpeg.tobytes())
            advance()
            if len(picked) == self._count:
                break
        model = self.footage.models[0].name
        for path, content in label_files(layout, picked, self.footage.labels[0], model):
            write_whole(str(self._folder / path), content)
        return list(picked.values())

    def _with_pictures(self, ranked: list[Candidate]) -> Iterator[tuple[Candidate, Bytes]]:
        readers = min(core_count(), _MOST_READERS)
        with ThreadPoolExecutor(readers) as pool:
            for start in range(0, len(ranked), readers):
                some = ranked[start : start + readers]
                for candidate, bgr in zip(some, pool.map(self._read, some), strict=True):
                    if bgr is not None:
                        yield candidate, bgr
                    else:
                        self.unread += 1

    def _read(self, candidate: Candidate) -> Bytes | None:
        """None unless it is surely the picture that the boxes belong to."""
        frame = candidate.frame
        path = frame.file or self.footage.streams.sources[frame.stream].path
        assert path
        with closing(pictures_from(path, frame.time, is_video=not frame.file)) as pictures:
            for picture in islice(pictures, candidate.page, None):
                if frame.file or picture.time >= frame.time - TIME_SLACK_S:
                    is_on_time = frame.file or picture.time <= frame.time + TIME_SLACK_S
                    is_same = is_on_time and picture.layout.size == (frame.width, frame.height)
                    return picture.snapshot()() if is_same else None
        return None


class _KeepWeakBoxes(Step):
    """Comes before the tracker."""

    def __call__(self, batch: Batch) -> Batch:
        frames = batch_of(batch.columns, batch.detections, batch.offsets)
        batch.columns[_WEAK] = [frame.detections for frame in frames]
        return batch


def _make_empty(folder: Path) -> None:
    """A folder with anything in it may hold labels that somebody has corrected."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise InputError(f"{folder} is not empty. Give --out a new folder.")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {reason(error)}. Check --out.") from None
