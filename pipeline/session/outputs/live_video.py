"""Annotated video of live streams that is not one file: segments, or a published stream."""

from collections.abc import Callable
from functools import partial

from pipeline.config.settings import Settings
from pipeline.config.urls import is_url
from pipeline.core.protocols import Recorder
from pipeline.errors import InputError
from pipeline.media.encoders import EncoderOptions, Encoding
from pipeline.media.muxing import CONTAINERS
from pipeline.render.style import Style
from pipeline.sinks import paths
from pipeline.sinks.publish import Publisher, check_target
from pipeline.sinks.segments import SegmentedWriter, SegmentSeries
from pipeline.sinks.video import SourceInfo

_USUAL_SEGMENT_S = 600.0


class LiveVideos:
    """Gives each stream a target of its own, also those that are added later."""

    def __init__(self, settings: Settings, output: str) -> None:
        self.is_published = is_url(output)
        self._settings = settings
        self._pattern = output
        self._stems = paths.FileStems()
        if self.is_published:
            check_target(output)
            if settings.segment or settings.retention:
                raise InputError("--segment and --retention are for files. Give -o a folder.")
        else:
            self._pattern = paths.pattern_of(output, ".mp4")
            paths.check_suffixes("video", [self._pattern], CONTAINERS)
        encoding = Encoding.of(
            settings.part(EncoderOptions), self._pattern, is_published=self.is_published
        )
        self.encoding = encoding._replace(is_live=True)

    def __contains__(self, name: str) -> bool:
        return name in self._stems

    @property
    def encoding_in_use(self) -> Encoding | None:
        return self.encoding if self._stems.by_stream else None

    @property
    def folders_to_try(self) -> list[str]:
        """A path in each folder that segments will go to."""
        stems = () if self.is_published else self._stems.by_stream.values()
        return [str(SegmentSeries(self._target(stem)).path_at(0)) for stem in stems]

    def add(self, name: str) -> None:
        if self._stems.by_stream.keys() - {name} and paths.NAME not in self._pattern:
            raise InputError(f"-o names one video, and there are several. Put {paths.NAME} in it.")
        self._stems.of(name)

    def forget(self, name: str) -> None:
        self._stems.forget(name)

    def recorder_for(
        self, source: SourceInfo, style: Style, threads: int
    ) -> Callable[[], Recorder]:
        target, settings = self._target(self._stems.of(source.name)), self._settings
        if self.is_published:
            return partial(Publisher, target, source, self.encoding, style, threads)
        series = SegmentSeries(target, settings.segment or _USUAL_SEGMENT_S, settings.retention)
        return partial(SegmentedWriter, series, source, self.encoding, style, threads)

    def _target(self, stem: str) -> str:
        return self._pattern.replace(paths.NAME, stem)
