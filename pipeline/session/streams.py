"""The streams of a run by name: their sources and their accounts."""

from collections.abc import Callable, Sequence

from pipeline.config.cameras import CameraSettings
from pipeline.config.settings import Settings
from pipeline.config.urls import without_secrets
from pipeline.core.results import Event
from pipeline.errors import InputError, SourceError, nearest
from pipeline.runtime.statistics import StreamStatistics
from pipeline.sources.camera.address import Address, is_camera
from pipeline.sources.camera.source import Camera
from pipeline.sources.discover import FileSource, SourceSpec, find_streams, named, open_sources
from pipeline.sources.file.video import VideoFile

AnySource = FileSource | Camera
MOST_CAMERAS = 1000
_MOST_REMOVED = 100  # that stay in the report


class StreamSet:
    """Making one opens every file, and connects to no camera."""

    def __init__(self, settings: Settings, archived: Sequence[SourceSpec] | None = None) -> None:
        """`archived` files stand in for the settings' sources, and may all be unreadable."""
        self.statistics: dict[str, StreamStatistics] = {}
        self.sources: dict[str, AnySource] = {}
        self.max_fps: dict[str, float | None] = {}
        self.listeners: list[Callable[[Event], None]] = []
        self._settings = settings
        starts_empty = settings.cameras is not None or settings.address_to_serve
        found = list(archived or ())
        if archived is None and (settings.sources or settings.cameras or not starts_empty):
            found = find_streams(settings.sources, settings.cameras)
        self.pipes = [stream.pipe for stream in found if stream.pipe]
        self.files = [path for stream in found for path in stream.paths]
        files = [stream for stream in found if stream.paths]
        may_all_fail = archived is not None or len(files) < len(found)
        opened = iter(open_sources(files, may_all_fail=may_all_fail) if files else ())
        self.faults: dict[str, str] = {}  # by stream: why it cannot be read
        for stream in found:
            source = next(opened) if stream.paths else None
            if isinstance(source, SourceError):
                self._stats(stream.name).health.end(removed=False)
                self.faults[stream.name] = str(source)
            else:
                self._enter(stream, source, is_paced=settings.realtime)

    def add(self, name: str, camera: CameraSettings) -> AnySource:
        """A name that was removed goes on with its account."""
        if name in self.statistics and self.statistics[name].health.state != "removed":
            raise InputError(f"There is a stream called {name} already. Choose another name.")
        removed = [
            n for n, a in self.statistics.items() if a.health.state == "removed" and n != name
        ]
        if sum(source.is_live for source in self.sources.values()) - len(removed) >= MOST_CAMERAS:
            raise InputError(f"A run takes {MOST_CAMERAS:,} cameras at most. Start another.")
        stream = named(name, camera)
        [source] = [None] if is_camera(camera.url) else open_sources([stream])
        assert not isinstance(source, SourceError)
        added = self._enter(stream, source, is_paced=True)
        for old in removed[:-_MOST_REMOVED]:
            self.forget(old)
        return added

    def forget(self, name: str) -> None:
        del self.statistics[name], self.sources[name], self.max_fps[name]

    def live_names(self) -> list[str]:
        return [
            name
            for name, source in self.sources.items()
            if source.is_live and self.statistics[name].health.state != "removed"
        ]

    def check_live(self, name: str) -> None:
        live = self.live_names()
        if name not in live:
            advice = nearest(name, live) if live else "There is none."
            raise InputError(f"No camera is called {without_secrets(name)}. {advice}")

    def _enter(self, stream: SourceSpec, file: FileSource | None, *, is_paced: bool) -> AnySource:
        source: AnySource
        if file is None:
            assert stream.camera
            address = Address(stream.camera)
            source = Camera(address, self._stats(stream.name), self._settings.camera_timeout)
        else:
            source = file
            if is_paced and not isinstance(source, VideoFile):
                raise InputError(f"{stream.name} is no video, so it cannot be played in real time.")
            health = self._stats(stream.name).health
            if is_paced and isinstance(source, VideoFile):
                source.pace(health.pass_over)
        self.statistics[stream.name].health.state = "waiting"
        self.sources[stream.name] = source
        self.max_fps[stream.name] = stream.camera.max_fps if stream.camera else None
        return source

    def _stats(self, name: str) -> StreamStatistics:
        if name not in self.statistics:
            self.statistics[name] = StreamStatistics(name)
            self.statistics[name].health.announce = self._announce
        return self.statistics[name]

    def _announce(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)
