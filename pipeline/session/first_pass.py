"""A first pass over files, in which the model sees every frame, to plan what is hidden."""

import logging
import math
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from pipeline.analytics.blur import IS_CROWDED, TO_HIDE, Blur
from pipeline.analytics.planner import LOOK_AHEAD_S, LookAhead, Planned
from pipeline.analytics.scenes import Cuts
from pipeline.analytics.turns import with_turns
from pipeline.config.cameras import CameraSettings
from pipeline.config.options import without
from pipeline.config.settings import ANALYTICS, LIVE, OUTPUTS, Settings
from pipeline.core.hiding import MARGIN, MOST_BOXES, STARTING_SHARE
from pipeline.core.protocols import Packets, Picture, Recorder
from pipeline.core.results import Frame, column
from pipeline.errors import writing
from pipeline.models.model import Model
from pipeline.session.outputs import Outputs
from pipeline.session.resources import Resources
from pipeline.session.streams import StreamSet
from pipeline.sources.discover import SourceSpec
from pipeline.sources.file.video import VideoFile
from pipeline.sources.images import Images

if TYPE_CHECKING:
    from pipeline.session.run import Run

log = logging.getLogger(__name__)

# A run's config may have these, and each could leave somebody out.
_RISKY = ("max_fps", "keyframes", "motion", "ignore", "region")
_RISKY_AT_THE_TOP = ("every", "max_frames", "duration", "secondary", "on_detect", "on_frame")
_FACE_TILE = 640
_OFTEN_ENOUGH = 10  # frames a second, from which each frame need only be turned one way
_SAME_TIME_S = 1e-5


def for_first_pass(settings: Settings, model: Model) -> Settings:
    """Without outputs, and without anything that would keep the model from seeing all."""
    is_shrunk = model.family.name == "yunet" and not settings.input_size
    return msgspec.structs.replace(
        without(settings, *LIVE, *OUTPUTS, *ANALYTICS, *_RISKY, *_RISKY_AT_THE_TOP),
        tile=settings.tile or (_FACE_TILE if is_shrunk else None),
        max_detections=max(settings.max_detections, MOST_BOXES),
    )


def planned_frames(
    run: "Run", conf: float, margin: float, advance: Callable[[int], None]
) -> Generator[Planned]:
    """In order within each stream. A frame whose boxes did not all fit is left out."""
    planners = {name: LookAhead(conf, margin) for name in run.streams.sources}
    plan = run.plan()
    for stream in plan.streams:
        rule, source = stream.settings.rule, stream.source
        if rule and "face" in (run.names.labels[i].casefold() for i in rule.reported):
            in_turn = isinstance(source, VideoFile) and source.rate >= _OFTEN_ENOUGH
            sure = min(conf / STARTING_SHARE, max(conf, run.model.conf))
            tiling = with_turns(stream.settings.tiling, sure, in_turn=in_turn)
            stream.settings = replace(stream.settings, tiling=tiling)
    run.steps.append(Cuts(plan.ready.backend.thumbnail))
    with closing(run.batches()) as batches:
        for batch in batches:
            more = (column(batch, name) for name in ("is_cut", TO_HIDE, IS_CROWDED))
            for frame, is_cut, noted, is_crowded in zip(batch, *more, strict=True):
                is_crowded = is_crowded or len(frame.detections) >= run.settings.max_detections
                frame.detections = frame.detections if noted is None else noted
                yield from planners[frame.stream].add(frame, is_cut=is_cut, is_whole=not is_crowded)
            advance(len(batch))
    for planner in planners.values():
        yield from planner.rest()


def plan_blur(
    run: "Run", resources: Resources, folder: Path, advance: Callable[[int], None]
) -> Mapping[str, Path]:
    """Writes a plan for each stream of the run that can be read twice."""
    stated, files = run.streams.stated, {}
    for name, source in run.streams.sources.items():
        if isinstance(source, Images):
            files[name] = list(source.paths)
        elif isinstance(source, VideoFile) and isinstance(source.origin, str) and source.can_wait:
            files[name] = [source.origin]
    if not files:
        return {}
    log.info("Looking ahead through the files, for what to blur.")
    slowest = min(run.streams.sources[name].rate for name in files)
    settings = _for_blur(run.settings, run.model, float(slowest))
    found = [SourceSpec(name, paths, camera=_bare(stated[name])) for name, paths in files.items()]
    streams = StreamSet(settings, found)
    for stats in streams.statistics.values():
        stats.is_quiet = True  # the run itself reports damage
    outputs = Outputs(without(settings, "blur"), list(streams.sources.values()), ())
    first = type(run)(settings, streams, outputs, resources)
    [blur] = (step for step in first.steps if isinstance(step, Blur))
    first.steps.remove(blur)
    paths = {name: folder / str(number) for number, name in enumerate(files)}
    with closing(planned_frames(first, blur.conf, MARGIN, advance)) as frames:
        for planned in takewhile(lambda _: not run.is_stopping, frames):
            boxes = np.reshape([area.box for area in planned.areas], (-1, 4)) / (planned.size * 2)
            with writing(str(folder)), paths[planned.stream].open("ab") as file:
                file.write(msgspec.json.encode((planned.time, boxes.tolist())) + b"\n")
    return paths


def _for_blur(settings: Settings, model: Model, rate: float) -> Settings:
    """It reads as far as the run will, and a little further to see what is coming."""
    start, frames = settings.start or 0, settings.max_frames
    end = min(settings.end or math.inf, start + (settings.duration or math.inf)) + LOOK_AHEAD_S
    known = {label.casefold() for label in (*model.labels, *settings.rename.values())}
    needs_second = any(str(name).strip().casefold() not in known for name in settings.blur)
    return msgspec.structs.replace(
        for_first_pass(settings, model),
        blur=settings.blur,
        conf=STARTING_SHARE * model.conf,  # for the objects that second models look into
        cameras={name: _bare(own) for name, own in (settings.cameras or {}).items()},
        secondary=settings.secondary if needs_second else {},
        end=end if math.isfinite(end) else None,
        max_frames=frames and frames + math.ceil(LOOK_AHEAD_S * rate),
    )


def _bare(camera: CameraSettings) -> CameraSettings:
    """With its model and its classes, and nothing else that shapes results."""
    unstated = dict.fromkeys((*_RISKY, "conf", "zones", "lines", "alerts", "ground"))
    return msgspec.structs.replace(camera, **unstated)


class BlurredByPlan(Recorder):
    """Adds a plan's areas to each picture of a recorder. One that it lacks is hidden whole."""

    def __init__(self, open_recorder: Callable[[], Recorder], plan: Path) -> None:
        self._recorder = open_recorder()
        self._lines = _lines_of(plan)
        self._next = next(self._lines, None)

    def write(self, picture: Picture, frame: Frame) -> None:
        while self._next and self._next[0] < picture.time - _SAME_TIME_S:
            self._next = next(self._lines, None)
        is_planned = self._next and self._next[0] < picture.time + _SAME_TIME_S
        boxes = np.reshape(self._next[1] if self._next and is_planned else (0, 0, 1, 1), (-1, 4))
        own = boxes if frame._hidden is None else np.vstack([boxes, frame._hidden])
        self._recorder.write(picture, replace(frame, _hidden=own))

    def analysed(self, picture: Picture, frame: Frame) -> None:
        self._recorder.analysed(picture, frame)

    def carry(self, packets: Packets) -> None:
        self._recorder.carry(packets)

    def close(self) -> None:
        with closing(self._recorder):
            self._lines.close()


def _lines_of(plan: Path) -> Generator[tuple[float, list[list[float]]]]:
    if plan.exists():
        with plan.open("rb") as file:
            yield from map(msgspec.json.decode, file)
