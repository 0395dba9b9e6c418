"""The first pass of `redact`: the model sees every frame, and the plan is written."""

import logging
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from pipeline.config.filters import DEFAULT
from pipeline.config.options import without
from pipeline.config.settings import ANALYTICS, LIVE, OUTPUTS, Settings
from pipeline.config.text import printable
from pipeline.core.heads import BoxHead
from pipeline.core.results import column
from pipeline.errors import InputError
from pipeline.session.backend import load_model
from pipeline.session.resources import Resources
from pipeline.session.run import Run
from pipeline.transcode.planner import Planner
from pipeline.transcode.replay import file_of
from pipeline.transcode.saved import Box, Line, fingerprint_of
from pipeline.transcode.scenes import Cuts

log = logging.getLogger(__name__)

# A run's config may have these, and each could leave somebody out.
_RISKY = (
    *("every", "max_fps", "keyframes", "motion", "max_frames", "duration", "ignore", "region"),
    *("secondary", "on_detect", "on_frame", "blur"),
)
_STARTING_SHARE, _WEAK_SHARE = 0.6, 0.6  # of the model's usual threshold, and then of that
_FACE_TILE = 640
_MOST_BOXES = 2000


def write_plan(
    settings: Settings,
    margin: float,
    areas: Callable[[Line], Sequence[Box]],
    file: BinaryIO,
    advance: Callable[[int], None],
) -> None:
    """Each stream's lines stand together. A frame whose boxes did not all fit gets none."""
    is_for_faces = [str(name).casefold() for name in settings.classes] in ([], ["face"])
    settings = replace(
        without(settings, *LIVE, *OUTPUTS, *ANALYTICS, *_RISKY),
        model=settings.model or ("yunet" if is_for_faces and not settings.find else None),
    )
    model = load_model(settings)
    if not isinstance(model.head(), BoxHead):
        raise InputError(f"{model.name} finds no boxes, so it cannot say what to hide.")
    stated = settings.conf if isinstance(settings.conf, dict) else {DEFAULT: settings.conf}
    by_class = {DEFAULT: _STARTING_SHARE * model.conf} | {
        n: c for n, c in stated.items() if c is not None
    }
    conf = min(by_class.values())
    is_shrunk = model.family.name == "yunet" and not settings.input_size
    settings = replace(
        settings,
        conf=_WEAK_SHARE * conf,
        tile=settings.tile or (_FACE_TILE if is_shrunk else None),
        max_detections=max(settings.max_detections, _MOST_BOXES),
    )
    with TemporaryDirectory(prefix="pipeline-plan-") as folder:
        resources = Resources(settings)
        resources.model = model
        run = Run.of(settings, shared=resources)
        run.frees_resources = True
        parts = {name: Path(folder, str(number)) for number, name in enumerate(run.streams.sources)}
        planners = {name: Planner(conf, margin) for name in parts}
        crowded: set[tuple[str, int]] = set()

        pictures = {printable(path): path for path in run.streams.files}

        @lru_cache(maxsize=256)
        def fingerprint(stream: str, picture: str | None) -> str:
            return fingerprint_of(file_of(run.streams.sources[stream], pictures.get(picture or "")))

        def keep(stream: str, planned: Iterable[Line]) -> None:
            lines = []
            for line in planned:
                line.detections += areas(line)
                line.fingerprint = fingerprint(stream, line.file)
                lines += [] if (stream, line.frame) in crowded else [line]
                crowded.discard((stream, line.frame))
            if lines:
                with parts[stream].open("ab") as part:
                    part.write(msgspec.json.Encoder().encode_lines(lines))

        run.steps.append(Cuts(run.plan().ready.backend.thumbnail))
        with closing(run.batches()) as batches:
            for batch in batches:
                planned: dict[str, list[Line]] = {}
                for frame, is_cut in zip(batch, column(batch, "is_cut"), strict=True):
                    if len(frame.detections) >= settings.max_detections:
                        crowded.add((frame.stream, frame.index))
                    lines = planners[frame.stream].add(frame, is_cut=is_cut)
                    planned.setdefault(frame.stream, []).extend(lines)
                for stream, own in planned.items():
                    keep(stream, own)
                advance(len(batch))
        for stream, path in parts.items():
            keep(stream, planners[stream].rest())
            if path.exists():
                with path.open("rb") as part:
                    shutil.copyfileobj(part, file)
        if not file.tell():
            raise InputError("No frame was analysed. Check --start and --end.")
