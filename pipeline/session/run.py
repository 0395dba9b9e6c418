"""One run: picks the parts that the settings call for, wires them, and takes them down."""

import json
import logging
import math
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.analytics import analysis
from pipeline.backends.choose import LoadedBackend, warm_up
from pipeline.config.cameras import CameraSettings
from pipeline.config.settings import Settings
from pipeline.core.protocols import Picture, Sink
from pipeline.core.results import Frame
from pipeline.errors import InputError, writing
from pipeline.runtime.host import core_count
from pipeline.runtime.meter import Meter
from pipeline.session.outputs import Outputs
from pipeline.session.resources import Resources
from pipeline.session.services import Services
from pipeline.session.streams import AnySource, StreamSet
from pipeline.sinks.files import STANDARD_OUTPUT
from pipeline.sources.camera.source import USUAL_SHAPE
from pipeline.sources.discover import SourceSpec
from pipeline.sources.file.video import VideoFile
from pipeline.stages.flow import Flow
from pipeline.stages.work import Stream

log = logging.getLogger(__name__)

REPORT_VERSION = 1
_REMOVAL_S = 5.0


class Plan(NamedTuple):
    ready: LoadedBackend
    streams: list[Stream]  # those that are there from the start
    producers: int  # for files
    quota: int


class Run:
    """Making one checks every input and writes nothing. Outputs are touched last in `start`."""

    def __init__(
        self,
        settings: Settings,
        config: str | None,
        shared: Resources | None = None,
        archived: Sequence[SourceSpec] | None = None,
    ) -> None:
        self.settings = settings
        self._is_archive = archived is not None
        self._services = Services(settings)
        self.roster = roster = StreamSet(settings, archived)
        inputs = filter(None, [*roster.files, *settings.input_files, config])
        self.outputs = Outputs(
            settings, list(roster.sources.values()), inputs, is_lenient=self._is_archive
        )

        self._resources, self._owns_resources = shared or Resources(settings), not shared
        self.model = self._resources.model
        self.outputs.use(self.model, is_written=self._is_archive)
        self.analyses = None
        if settings.is_tracking:
            self.analyses = analysis.Analyses(settings, self.model, roster.statistics)
        for name, fault in (roster.faults | self.outputs.faults).items():
            roster.statistics[name].error(fault)
        self._description: dict[str, Any] = dict.fromkeys(
            ("backend", "device", "precision", "batch")
        )
        self._started_at: float | None = None
        self._ended_at: float | None = None
        self._plan: Plan | None = None
        self._cleanup = ExitStack()
        self._streams: dict[str, Stream] = {}
        self._changing = threading.RLock()

    @property
    def is_live(self) -> bool:
        """Whether no file is left unread, so that a stop is the run's proper end."""
        sources = list(self.roster.sources.values())
        finite = [source for source in sources if source.can_wait]
        files = [self.roster.statistics[source.name].health for source in finite]
        return (len(files) < len(sources) or not sources) and all(f.is_complete for f in files)

    def plan(self) -> Plan:
        """Loads the backend, and decides on decoders and threads. It writes nothing."""
        if self._plan:
            return self._plan
        sources = list(self.roster.sources.values())
        shapes = [source.size for source in sources] or [USUAL_SHAPE]
        is_live = not sources or any(source.is_live for source in sources)
        is_brief = (self.expected_frames() or math.inf) < 2 * core_count()
        # A pipe may be live.
        in_bulk = self._is_archive or not (is_live or is_brief or self.roster.pipes)
        ready = self._resources.ready(map(self.model.input_size, shapes), for_throughput=in_bulk)
        if self.analyses:
            analysis.warm_up()
        if is_live:
            warm_up(ready)
        files = [s for s in sources if not s.is_live]
        picture_bytes = [file.first.byte_count for file in files]
        producers, quota = self._resources.plan_producers(ready, picture_bytes)
        # Cameras and encoders need the cores more.
        is_cpu_needed = len(files) < len(sources) or bool(self.settings.output)
        if files and (decoders := self._resources.decoders(spares_the_cpu=is_cpu_needed)):
            for file in (file for file in files if isinstance(file, VideoFile)):
                file.borrow_from(decoders)
        if not producers and not ready.gpu:
            # A CPU gains little from overlap, and each batch that waits adds its whole time.
            ready = ready._replace(slots={size: slots[:1] for size, slots in ready.slots.items()})
        self._plan = Plan(ready, [], producers, quota)
        self._plan.streams.extend(map(self._stream_for, sources))
        return self._plan

    def start(self, meter: Meter | None = None, sinks: Sequence[Sink] = ()) -> Flow:
        with ExitStack() as cleanup, ExitStack() as undo, self._changing:
            if self._owns_resources:
                cleanup.callback(self._resources.close)
            cleanup.callback(self._streams.clear)  # previews hold pictures of the backend's
            for pipe in self.roster.pipes:
                cleanup.callback(pipe.close)
            ready, streams, producers, quota = self.plan()
            self._describe(ready)
            services = self._services.open(cleanup, self, self.outputs.style, self.roster.listeners)
            undo.callback(self.outputs.files.restore)
            self._flow = Flow(
                streams,
                ready.backend,
                ready.slots,
                [*self.outputs.open(cleanup), *services, *sinks],
                self.settings,
                producers=producers,
                quota=quota,
                analysis=self.analyses,
                meter=meter,
            )
            self._started_at = time.monotonic()
            self._flow.start()
            undo.pop_all()
            self._cleanup = cleanup.pop_all()
        return self._flow

    def threads_for(self, source: AnySource) -> int:
        live = len(self.roster.live_names()) if source.is_live else 0
        return max(1, core_count() // (self.plan().producers + live))

    def add_camera(self, name: str, camera: CameraSettings) -> None:
        with self._changing:
            self._check_running()
            source = self.roster.add(name, camera)
            try:
                self.outputs.add(source)
                self._flow.add(self._stream_for(source))
            except InputError:
                self.roster.statistics[name].health.end(removed=True)
                raise
            finally:
                for gone in self._streams.keys() - self.roster.sources.keys():
                    del self._streams[gone]
                    self.outputs.forget(gone)
                    if self.analyses:
                        self.analyses.by_stream.pop(gone, None)

    def remove_camera(self, name: str) -> None:
        with self._changing:
            self._check_running()
            self.roster.check_live(name)
            self._flow.remove(self._streams[name], _REMOVAL_S)

    def preview(self, name: str) -> tuple[Picture, Frame] | None:
        """The newest analysed picture. They are kept only while this keeps being called."""
        return self._streams[name].preview.ask()

    def finish(self, *, was_stopped: bool) -> None:
        """Wait for the stages, finalise every output, and raise the run's first error."""
        errors: list[Exception] = []
        for step in (self._join, self._cleanup.close, self._write_report):
            try:
                step()
            except Exception as error:
                errors.append(error)
        has_results = any(stream["delivered"] for stream in self.report()["streams"])
        is_whole = has_results if self.is_live else not was_stopped
        self.outputs.files.finish(succeeded=not errors and is_whole)
        if errors:
            raise errors[0]

    def report(self) -> dict[str, Any]:
        streams: list[dict[str, Any]] = []
        for name, stats in list(self.roster.statistics.items()):
            source = self.roster.sources.get(name)
            decoder, is_live = (source.decoder, source.is_live) if source else (None, False)
            streams.append(stats.summary() | {"decoder": decoder, "live": is_live})
            if tracked := self.analyses and self.analyses.by_stream.get(name):
                streams[-1] |= tracked.summary()
        now = self._ended_at or time.monotonic()
        seconds = now - (self._started_at or now)
        delivered = sum(stream["delivered"] for stream in streams)
        return {
            "version": REPORT_VERSION,
            "model": self.model.name,
            **self._description,
            "seconds": round(seconds, 3),
            "fps": round(delivered / seconds, 2) if seconds else 0.0,
            "streams": streams,
            **self._services.summary(),
        }

    def expected_frames(self) -> int | None:
        """About how many frames will be analysed, if every source can tell."""
        settings, total = self.settings, 0
        for source in list(self.roster.sources.values()):
            timed = settings.duration and settings.duration * source.rate
            limits = [n for n in (source.frame_count, settings.max_frames, timed) if n]
            if source.is_live or not limits or math.isinf(min(limits)):
                return None
            total += math.ceil(min(limits) / settings.every)
        return total or None

    def _check_running(self) -> None:
        if self._started_at is None or self._ended_at is not None:
            raise InputError("Cameras are added and removed while running, in the with block.")

    def _describe(self, ready: LoadedBackend) -> None:
        backend = ready.backend
        batch = max(slots[0].capacity for slots in ready.slots.values())
        values = (backend.name, backend.device, backend.precision, batch)
        self._description = dict(zip(self._description, values, strict=True))
        sizes = ", ".join(map(str, ready.slots))
        log.info("Running with %s on %s, in %s, batch %d, at %s.", *values, sizes)

    def _stream_for(self, source: AnySource) -> Stream:
        name, roster = source.name, self.roster
        ready, threads = self.plan().ready, self.threads_for(source)
        source.use(None if self.settings.decoder == "cpu" else ready.gpu, threads)
        if self.settings.start:
            source.seek(self.settings.start)
        own = self.model.input_size(source.size)
        # A stream that is added late takes the nearest size that there are slots for.
        size = min(ready.slots, key=lambda other: math.dist(own, other))
        recorder = self.outputs.recorder_for(source, threads)
        stream = Stream(source, size, roster.statistics[name], recorder, roster.max_fps[name])
        if self.analyses:
            self.analyses.of(name)
        self._streams[name] = stream
        return stream

    def _join(self) -> None:
        try:
            self._flow.join()
        finally:
            self._ended_at = time.monotonic()

    def _write_report(self) -> None:
        if path := self.settings.report:
            text = json.dumps(self.report(), indent=2)
            with writing(path):
                if path == STANDARD_OUTPUT:
                    print(text, flush=True)
                else:
                    Path(path).write_text(text + "\n")
