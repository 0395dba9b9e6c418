"""One run: picks the parts that the settings call for, wires them, and takes them down."""

import logging
import math
import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from pipeline.analytics.blur import Blur
from pipeline.config.cameras import CameraSettings
from pipeline.config.settings import Settings
from pipeline.core.events import Event, stamped
from pipeline.core.pictures import Size
from pipeline.core.protocols import Picture, Slot
from pipeline.core.results import Batch, Frame, with_nobody_inside
from pipeline.core.stream_settings import Shape, StreamSettings
from pipeline.errors import InputError
from pipeline.media import native
from pipeline.runtime.host import core_count
from pipeline.runtime.meter import Meter
from pipeline.runtime.threads import meanwhile
from pipeline.session.backend import LoadedBackend, warm_up
from pipeline.session.checks import checked_parts, misfit
from pipeline.session.edits import Edits
from pipeline.session.first_pass import BlurredByPlan, plan_blur
from pipeline.session.models import FurtherModel
from pipeline.session.origins import footage_of, origins_of
from pipeline.session.outputs import Outputs
from pipeline.session.outputs.store import StoreOutput
from pipeline.session.outputs.video import OverlayOutput
from pipeline.session.resolver import NOTHING_STATED
from pipeline.session.resources import Resources
from pipeline.session.streams import MOST_CAMERAS, AnySource, StreamSet
from pipeline.session.trials import Trials
from pipeline.sources.arrays import Arrays
from pipeline.sources.camera.source import USUAL_SHAPE
from pipeline.sources.discover import nothing_in_range
from pipeline.sources.file.video import VideoFile
from pipeline.stages.flow import Flow
from pipeline.stages.produce import Reading
from pipeline.stages.stream import Stream

log = logging.getLogger(__name__)

REPORT_VERSION = 1
_REMOVAL_S = 5.0
_FRAMES_IN_A_BURST = 8

Progress = Callable[[], AbstractContextManager[Callable[[int], None]]]


class Plan(NamedTuple):
    """The backend, and the threads that will feed it."""

    ready: LoadedBackend
    streams: list[Stream]  # those that are there from the start
    producers: int  # for files
    quota: int


class Run:
    """Making one checks every input and writes nothing. Outputs are touched last in `start`."""

    def __init__(
        self, settings: Settings, streams: StreamSet, outputs: Outputs, shared: Resources | None
    ) -> None:
        self.settings, self.streams, self.outputs = settings, streams, outputs
        self._origins = origins_of(settings, streams.sources.values())
        self._footage = footage_of(settings, streams.sources, self._origins)
        self._resources = shared or Resources(settings)
        self.frees_resources = self._is_alone = not shared  # and not a part of a batch
        self.model, self._further = self._resources.model, self._resources.further
        stated = {name: streams.stated.get(name, NOTHING_STATED) for name in streams.statistics}
        to_fit = streams.sources.values() if self._is_alone else ()
        self._resolver, self.steps = checked_parts(
            settings, self.model, self._further, outputs, stated, to_fit
        )
        self.names = self._resolver.names
        for name, fault in (streams.faults | outputs.faults).items():
            streams.statistics[name].error(fault)
        self._description: dict[str, Any] = dict.fromkeys(
            ("backend", "device", "precision", "batch")
        )
        self._started_at: float | None = None
        self._ended_at: float | None = None
        self._plan: Plan | None = None
        self._cleanup = ExitStack()
        self._running: dict[str, Stream] = {}
        self._changing = threading.RLock()
        self._is_whole = self.is_stopping = False
        self._own_slots: dict[tuple[str, Size], Sequence[Slot]] = {}  # of cameras' own models
        self._trials = Trials()
        # Shows the progress of the first pass that `blur` needs. None leaves that pass out.
        self.first_pass: Progress | None = lambda: nullcontext(lambda _: None)
        self._blur_plans: Mapping[str, Path] = {}
        self._scratch = ExitStack()
        self.edits = Edits(self, self._changing, is_live=self.has_live_streams)
        self.edits.restore_changes(self._restate)

    @classmethod
    def of(
        cls,
        settings: Settings,
        config: str | None = None,
        shared: Resources | None = None,
        arrays: Arrays | None = None,
    ) -> "Run":
        """Over the sources that the settings name, or over arrays."""
        streams = StreamSet.of(settings, arrays)
        inputs = filter(None, [*streams.files, *settings.input_files, config])
        outputs = Outputs(settings, list(streams.sources.values()), inputs)
        if overlays := outputs.find(OverlayOutput):
            overlays.require_a_video()
        return cls(settings, streams, outputs, shared)

    @property
    def is_live(self) -> bool:
        """Whether no file is left unread, so that a stop is the run's proper end."""
        sources = list(self.streams.sources.values())
        finite = [source for source in sources if source.can_wait]
        files = [self.streams.statistics[source.name].health for source in finite]
        return (len(files) < len(sources) or not sources) and all(f.is_complete for f in files)

    @property
    def has_live_streams(self) -> bool:
        """Or is waiting for some."""
        sources = list(self.streams.sources.values())
        return not sources or any(source.is_live for source in sources)

    def plan(self) -> Plan:
        """Loads the backend, and decides on decoders and threads. It writes nothing."""
        if self._plan:
            return self._plan
        if self.settings.blur and self.settings.output and self.first_pass:
            self._plan_blur()
        sources = list(self.streams.sources.values())
        stated = [self.streams.stated[source.name] for source in sources]
        wanted = list(map(self._model_and_size, stated, (source.size for source in sources)))
        sizes = [size for other, size in wanted if other is None]
        is_live = self.has_live_streams
        is_brief = (self.expected_frames() or math.inf) < 2 * core_count()
        in_bulk = not (is_live or is_brief or self.streams.may_keep_waiting)
        # TensorRT gives up the GIL while it loads.
        with meanwhile(self._load_kernels):
            ready = self._resources.ready(
                sizes or [self._model_and_size(NOTHING_STATED, USUAL_SHAPE)[1]],
                for_throughput=in_bulk,
            )
        self._further.load_steps(self._resolver.second_models, self._resolver.reid, ready)
        self._own_slots = {
            (other.key, size): self._further.slots(other, size, ready)
            for other, size in wanted
            if other
        }
        self._further.are_all_known = True
        if is_live:
            is_tiled = self.settings.tile or any(own.tile for own in stated)
            streams = MOST_CAMERAS if is_tiled or not sources else len(sources)
            warm_up(ready, _FRAMES_IN_A_BURST * streams, self._own_slots.values())
        files = [s for s in sources if not s.is_live]
        picture_bytes = [file.first.byte_count for file in files]
        producers, quota = self._resources.plan_producers(ready, picture_bytes)
        # Cameras and encoders need the cores more.
        is_cpu_needed = len(files) < len(sources) or bool(self.settings.output)
        videos = [file for file in files if isinstance(file, VideoFile)]
        if videos and (decoders := self._resources.decoders(spares_the_cpu=is_cpu_needed)):
            for video in videos:
                video.borrow_from(decoders)
        # Encoders need the cores more.
        self.streams.balancer.use(
            self._resources.nvdec, self._resources.idle_cores(bool(self.settings.output))
        )
        if not producers and not ready.gpu:
            # A CPU gains little from overlap, and each batch that waits adds its whole time.
            ready = ready._replace(slots={size: slots[:1] for size, slots in ready.slots.items()})
        self._plan = Plan(ready, [], producers, quota)
        for source in sources:
            own = self._resolver.resolve(source.name, self.streams.stated[source.name])
            self._plan.streams.append(self._stream_for(source, self._prepare(own)))
        return self._plan

    def start(self, meter: Meter | None = None) -> Flow:
        with ExitStack() as cleanup, ExitStack() as undo, self._changing:
            if self.frees_resources:
                cleanup.callback(self._free_resources)
            cleanup.push(self._scratch)
            cleanup.callback(self._trials.close)
            cleanup.callback(self._drop_previews)
            cleanup.callback(self.streams.balancer.close)
            for pipe in self.streams.pipes:
                cleanup.callback(pipe.close)
            ready, streams, producers, quota = self.plan()
            self._describe(ready)
            undo.callback(self.outputs.files.restore)
            if store := self.outputs.find(StoreOutput):
                store.expect(self._footage)
            self.outputs.open(cleanup, self, self.streams.events)
            if store:
                for step in self.steps:
                    step.resume(store.memory_of)
            self._flow = Flow(
                streams,
                ready.backend,
                {**ready.slots, **self._own_slots},
                self.settings.part(Reading),
                labels=lambda: self.names.labels,
                steps=self.steps,
                write=self.outputs.write,
                producers=producers,
                quota=quota,
                meter=meter,
                busy_output=lambda: self.outputs.busy_with,
            )
            self._started_at = time.monotonic()
            self._flow.start()
            self.edits.restore_cameras()
            undo.pop_all()
            self.outputs.files.commit()
            self._cleanup = cleanup.pop_all()
        return self._flow

    def note_stop(self) -> None:
        """From any thread: cuts short what the run waits for before its start and at its end."""
        self.is_stopping = True
        self.outputs.hurry()

    def batches(self) -> Generator[Batch]:
        """The whole run, for a command that wants only its results. Close it when leaving early."""
        flow = self.start()
        try:
            yield from (batch for batch in flow.batches_and_ticks() if batch is not None)
        finally:
            flow.leave()
            self.finish(was_stopped=False)

    def threads_for(self, source: AnySource) -> int:
        live = len(self.streams.live_names()) if source.is_live else 0
        return max(1, core_count() // (self.plan().producers + live))

    def add_camera(self, name: str, camera: CameraSettings) -> None:
        with self._changing:
            self._check_running()
            own = self._resolver.resolve(name, camera)
            source = self.streams.add(name, camera)
            try:
                self.outputs.add_stream(source)
                self._flow.add(self._stream_for(source, self._prepare(own)))
            except InputError:
                self.streams.statistics[name].health.end(removed=True)
                raise
            finally:
                for gone in self._running.keys() - self.streams.sources.keys():
                    del self._running[gone]
                    self.outputs.forget(gone)
                    for step in self.steps:
                        step.forget(gone)

    def update_camera(self, name: str, changes: Mapping[str, Any]) -> None:
        """All of the changes hold from the next frame that is decoded, or none does."""
        with self._changing:
            self._check_running()
            self.streams.check_name(name, self.streams.names())
            stated = self._resolver.changed(self.streams.stated[name], changes)
            own = self._resolver.resolve(name, stated)
            source, old = self.streams.sources[name], self._running[name].settings
            if (fault := misfit(source, own)) and fault != misfit(source, old):
                raise InputError(fault)
            self._running[name].settings = self._prepare(own)
            self.streams.stated[name] = stated

    def remove_camera(self, name: str) -> None:
        with self._changing:
            self._check_running()
            self.streams.check_name(name, self.streams.live_names())
            self._flow.remove(self._running[name], _REMOVAL_S)
            self._publish_last_events(name)

    def preview(self, name: str) -> tuple[Picture, Frame] | None:
        """The newest analysed picture. They are kept only while this keeps being called."""
        return self._running[name].preview.ask()

    def lives(self) -> dict[str, str]:
        return {name: stream.life for name, stream in list(self._running.items())}

    def choices(self, name: str) -> dict[str, Any]:
        return self._resolver.choices(self.streams.stated[name])

    def trial(self, name: str, picture: Picture) -> Frame:
        own, size = self.streams.stated[name], self._running[name].input_size
        other, model = self._further.of_camera(own.model), self._resolver.model_of(own)
        return self._trials.run(
            other.settings if other else self.settings, model, size, own, picture.snapshot()
        )

    def finish(self, *, was_stopped: bool) -> None:
        """Wait for the stages, finalise every output, and raise the run's first error."""
        errors: list[Exception] = []
        steps = [self._join, self._cleanup.close, lambda: self.outputs.finish(self.report())]
        for step in steps + [self.outputs.files.check_not_deleted] * (not self.has_live_streams):
            try:
                step()
            except Exception as error:
                errors.append(error)
        self.outputs.files.close()
        is_damaged = any(stats.is_damaged for stats in self.streams.statistics.values())
        self._is_whole = not (errors or was_stopped or is_damaged)
        if errors:
            raise errors[0]
        has_read = any(stats.entered for stats in self.streams.statistics.values())
        if self._is_whole and self._is_alone and self.settings.start and not has_read:
            self.outputs.files.take_back()
            raise nothing_in_range(self.settings.start, of_keyframes=bool(self.settings.keyframes))

    def settle_earlier_files(self, *, has_failed: bool = False) -> None:
        """After `finish`, and once the caller is done too: they go only if all went well."""
        if self._is_whole and not has_failed:
            self.outputs.files.discard_earlier()
        self.outputs.files.name_earlier()

    def report(self) -> dict[str, Any]:
        streams: list[dict[str, Any]] = []
        for name, stats in list(self.streams.statistics.items()):
            source = self.streams.sources.get(name)
            decoder, is_live = (source.decoder, source.is_live) if source else (None, False)
            streams.append(stats.summary() | {"decoder": decoder, "live": is_live})
            if running := self._running.get(name):
                for step in self.steps:
                    streams[-1] |= step.summary(name, running.settings)
            if streams[-1]["state"] in ("down", "connecting") and "counts" in streams[-1]:
                streams[-1]["counts"] = with_nobody_inside(streams[-1]["counts"])
        now = self._ended_at or time.monotonic()
        seconds = now - (self._started_at or now)
        delivered = sum(stream["delivered"] for stream in streams)
        return {
            "version": REPORT_VERSION,
            "model": self.model.name,
            **self._description,
            "seconds": round(seconds, 3),
            "fps": round(delivered / seconds, 2) if seconds else 0.0,
            "stuck": self._flow.stuck if self._started_at else None,
            "overloaded": self._flow.overload.cause if self._started_at else None,
            "streams": streams,
            **self.outputs.summary(),
        }

    def expected_frames(self) -> int | None:
        """About how many frames will be analysed, if every source can tell."""
        reading, total = self.settings.part(Reading), 0
        for source in list(self.streams.sources.values()):
            end = min(source.frame_count or math.inf, reading.stop_s * source.rate)
            read = min(end - (reading.start or 0) * source.rate, reading.max_frames or math.inf)
            if source.is_live or math.isinf(read):
                return None
            share = min(1 / reading.every, (self.settings.max_fps or math.inf) / source.rate)
            total += math.ceil(round(max(0, read) * share, 6))
        return total or None

    def _plan_blur(self) -> None:
        assert self.first_pass
        self.outputs.try_paths()
        self.outputs.files.restore()
        folder = Path(self._scratch.enter_context(TemporaryDirectory(prefix="pipeline-blur-")))
        with self.first_pass() as advance:
            self._blur_plans = plan_blur(self, self._resources, folder, advance)
        if not self.settings.address_to_serve:  # the page does not follow the plans
            next(step for step in self.steps if isinstance(step, Blur)).planned = self._blur_plans

    def _restate(self, name: str, changes: Mapping[str, Any]) -> None:
        stated = self._resolver.changed(self.streams.stated[name], changes)
        self._resolver.resolve(name, stated)
        self.streams.stated[name] = stated

    def _check_running(self) -> None:
        if self._started_at is None or self._ended_at is not None:
            raise InputError(
                "Cameras are added, changed and removed while running, in the with block."
            )

    def _describe(self, ready: LoadedBackend) -> None:
        backend = ready.backend
        batch = max(slots[0].capacity for slots in ready.slots.values())
        values = (backend.name, backend.device, backend.precision, batch)
        self._description = dict(zip(self._description, values, strict=True))
        sizes = ", ".join(map(str, ready.slots))
        log.info("Running with %s on %s, in %s, batch %d, at %s.", *values, sizes)
        if ready.gpu is None and not (self.settings.model or self.settings.find):
            log.info("On a CPU, -m yolox-nano is many times faster than the default model.")

    def _load_kernels(self) -> None:
        self._prepare(self._resolver.top_level)
        self.outputs.load_kernels()
        native.can_call_directly()

    def _prepare(self, settings: StreamSettings) -> StreamSettings:
        for step in self.steps:
            step.prepare(settings)
        if settings.is_tracked and not self._resolver.is_tracked:
            # The first zone or line of a run: now every stream is tracked, and needs weak boxes.
            self._resolver.is_tracked = True
            for name in self._running.keys() & self.streams.stated.keys():
                self._running[name].settings = self._resolver.resolve(
                    name, self.streams.stated[name]
                )
        return settings

    def _stream_for(self, source: AnySource, settings: StreamSettings) -> Stream:
        ready, threads = self.plan().ready, self.threads_for(source)
        source.use(self._resources.nvdec, threads)
        model, own = self._model_and_size(self.streams.stated[source.name], source.size)
        key = model.key if model else None
        sizes = [size for other, size in self._own_slots if other == key] or list(ready.slots)
        # A stream that is added late takes the nearest size that there are slots for.
        size = min(sizes, key=lambda other: math.dist(own, other))
        stats = self.streams.statistics[source.name]
        recorder = self.outputs.recorder(source, threads, stats.error)
        # A camera that is added later may take the name of a file.
        plan = None if source.is_live else self._blur_plans.get(source.name)
        if recorder and plan:
            recorder = partial(BlurredByPlan, recorder, plan)
        self._running[source.name] = Stream(
            source,
            size,
            stats,
            settings,
            recorder,
            model=key,
            has_blur_plan=bool(plan),
            origin=self._origins.get(source.name),
            digest=footage.digest if (footage := self._footage.get(source.name)) else None,
        )
        return self._running[source.name]

    def _model_and_size(
        self, own: CameraSettings, shape: Size | None
    ) -> tuple[FurtherModel | None, Size]:
        other, region = self._further.of_camera(own.model), own.region or self.settings.region
        if tile := own.tile or self.settings.tile:
            shape = Size(tile, tile)
        elif region and shape:
            shape = Size(
                *np.ceil(np.ptp(Shape(region).in_pixels(shape), axis=0)).astype(int).tolist()
            )
        return other, (other.model if other else self.model).input_size(shape)

    def _free_resources(self) -> None:
        if not (self._started_at and self._flow.has_left_threads):
            self._resources.close()

    def _drop_previews(self) -> None:
        """They hold pictures of the backend's."""
        for stream in list(self._running.values()):
            stream.preview.item = None

    def _join(self) -> None:
        try:
            self._flow.join()
            self._publish_last_events()
        finally:
            self._ended_at = time.monotonic()

    def _publish_last_events(self, stream: str | None = None) -> None:
        last: list[Event] = []
        for step in self.steps:
            last = step.last_events(stream, last)
        for event in last:
            origin = self._origins.get(event["stream"])
            if origin and self.streams.events.stamps:
                event = stamped(event, datetime.fromtimestamp(origin + event["time"], UTC))
            self.streams.events.publish(event)
