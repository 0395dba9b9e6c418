"""The outputs that the settings call for: their paths, their checks and their writers."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from pipeline.config.settings import Settings
from pipeline.config.urls import is_url
from pipeline.core.heads import BoxHead, DepthHead, RawHead
from pipeline.core.pictures import Size
from pipeline.core.protocols import Recorder, Sink
from pipeline.errors import InputError
from pipeline.media.encoders import EncoderOptions, Encoding
from pipeline.media.muxing import CONTAINERS, Muxer
from pipeline.models.labels import class_ids
from pipeline.models.model import Model
from pipeline.render import painter
from pipeline.render.style import Style
from pipeline.render.text import checked_font
from pipeline.session.live_outputs import LiveVideos
from pipeline.session.streams import AnySource
from pipeline.session.track_outputs import TrackOutputs
from pipeline.sinks import paths
from pipeline.sinks.csv import CsvRows
from pipeline.sinks.files import STANDARD_OUTPUT, OutputFiles, check_outputs
from pipeline.sinks.images import ImageWriter
from pipeline.sinks.jsonl import JsonLines
from pipeline.sinks.mot import MotFiles
from pipeline.sinks.overlay import OverlayWriter, why_not_copyable
from pipeline.sinks.video import VideoWriter
from pipeline.sources.camera.source import Camera
from pipeline.sources.images import Images
from pipeline.stages.record import Tee

log = logging.getLogger(__name__)


class Outputs:
    """Making one, and `use`, check everything and touch no file."""

    def __init__(
        self,
        settings: Settings,
        sources: Sequence[AnySource],
        inputs: Iterable[str],
        *,
        is_lenient: bool = False,
    ) -> None:
        """With `is_lenient`, it is no error if no stream can have an overlay."""
        self.faults: dict[str, str] = {}  # by stream: why it gets no output, while others do
        self._settings = settings
        self._videos: dict[AnySource, str] = {}
        self._images: dict[AnySource, dict[str, str]] = {}
        self._overlays: dict[AnySource, str] = {}
        _check_combination(settings)
        self._live: LiveVideos | None = None
        if settings.output:
            self._plan_annotated(settings.output, self._plan_live(settings.output, sources))
        if settings.overlay:
            self._plan_overlays(settings.overlay, sources)
            if not (self._overlays or is_lenient):
                only_images = "An overlay is for video, and the sources are images. Use -o."
                raise InputError(next(iter(self.faults.values()), only_images))
        self._tracks = TrackOutputs(settings, [source.name for source in sources])
        texts = (settings.jsonl, settings.csv, settings.report, *self._tracks.mot_paths.values())
        self._texts = [path for path in texts if path and path != STANDARD_OUTPUT]
        images = [path for stream in self._images.values() for path in stream.values()]
        self._media = [*self._videos.values(), *images, *self._overlays.values()]
        check_outputs(self._media + self._texts, inputs)
        self._encoding = next(
            (Encoding.of(settings.part(EncoderOptions), p) for p in self._videos.values()), None
        )
        self.files = OutputFiles()

    def add(self, source: AnySource) -> None:
        """A live stream that comes after the start."""
        if self._live:
            self._live.add(source.name)
        elif self._settings.output or self._settings.overlay:
            log.warning("%s gets no video. For added cameras, give -o a folder.", source.name)
        if path := self._tracks.add(source.name):
            self.files.claim_late(path)

    def forget(self, name: str) -> None:
        self._tracks.forget(name)
        if self._live:
            self._live.forget(name)

    def use(self, model: Model, *, is_written: bool = False) -> None:
        settings, head = self._settings, model.head()
        is_drawn = settings.output or settings.address_to_serve
        is_written |= any((settings.overlay, settings.jsonl, settings.csv, settings.mqtt))
        if isinstance(head, RawHead) and (is_drawn or is_written):
            raise InputError(
                "Raw tensors cannot be drawn or written. Read frame.tensors in Python."
            )
        if isinstance(head, DepthHead) and (settings.overlay or settings.csv):
            raise InputError("A depth map fits neither an overlay nor CSV. Use -o or --jsonl.")
        if settings.blur and not isinstance(head, BoxHead):
            raise InputError("--blur needs a model that finds boxes. Leave it out.")
        blurred = class_ids(settings.blur, model.labels)
        reported = model.selection(settings).class_ids
        if unseen := [model.labels[i] for i in blurred if reported and i not in reported]:
            raise InputError(f"--classes leaves out {unseen[0]}, so --blur would miss it. Add it.")
        if blurred and settings.every > 1:
            log.warning("With --every, what moves between analysed frames can escape the blur.")
        font = checked_font(
            settings.font, (*model.labels, *settings.zones, *settings.lines) if is_drawn else ()
        )
        self.style = Style(model.labels, blurred, font)

    def open(self, cleanup: ExitStack) -> list[Sink]:
        """Media files are only tried here, and claimed when their first picture comes."""
        segments = self._live.folders_to_try if self._live else []
        folders = segments + self._tracks.folders_to_try
        self.files.prepare(self._media + self._texts + folders, claim=self._texts)
        if encoding := self._encoding or (self._live and self._live.encoding_in_use):
            log.info("Encoding with %s.", encoding.encoders[0])
        if self._settings.output or self._settings.address_to_serve:
            painter.warm_up()
        sinks: list[Sink] = []
        if path := self._settings.jsonl:
            sinks.append(cleanup.enter_context(closing(JsonLines(path, self.style.labels))))
        if path := self._settings.csv:
            sinks.append(cleanup.enter_context(closing(CsvRows(path, self.style.labels))))
        if self._settings.mot:
            sinks.append(cleanup.enter_context(closing(MotFiles(self._tracks.mot_paths.get))))
        return sinks

    def media_of(self, stream: str) -> list[str | None]:
        """The paths of its annotated video and of its overlay."""
        kinds = (self._videos, self._overlays)
        return [next((p for s, p in kind.items() if s.name == stream), None) for kind in kinds]

    def recorder_for(self, source: AnySource, threads: int) -> Callable[[], Recorder] | None:
        openers = [
            self.annotated_opener(source, threads),
            partial(self._open_overlay, source) if source in self._overlays else None,
            self._tracks.recorder_for(source.name, self.style.labels),
        ]
        return partial(Tee, list(filter(None, openers))) if any(openers) else None

    def annotated_opener(self, source: AnySource, threads: int) -> Callable[[], Recorder] | None:
        if self._live and source.name in self._live:
            return self._live.recorder_for(source, self.style, threads)
        if images := self._images.get(source):
            size = self._settings.output_size
            bounds = Size.parse(size) if size else None
            return partial(ImageWriter, images, self.files.claim, self.style, bounds)
        return partial(self._open_video, source, threads) if source in self._videos else None

    def _open_video(self, source: AnySource, threads: int) -> Recorder:
        assert self._encoding
        path, encoding = self._videos[source], self._encoding._replace(is_live=source.is_live)
        self.files.claim(path)
        return VideoWriter(partial(Muxer, path), source, encoding, self.style, threads)

    def _open_overlay(self, source: AnySource) -> Recorder:
        self.files.claim(self._overlays[source])
        return OverlayWriter(self._overlays[source], source, self.style)

    def _plan_live(self, output: str, sources: Sequence[AnySource]) -> list[AnySource]:
        """Returns the sources that get one ordinary file each."""
        is_asked = is_url(output) or self._settings.segment or self._settings.retention
        is_for_many = paths.is_folder(output) or paths.NAME in output
        if not (is_asked or is_for_many):
            return list(sources)
        files = [source for source in sources if not source.is_live]
        is_one_place = is_url(output) or not is_for_many
        if is_asked and files and (is_one_place or len(files) == len(sources)):
            raise InputError(
                f"Only live streams are published or cut into segments, and {files[0].name} "
                "is not one. Add --realtime."
            )
        is_for_images = Path(output).suffix.lower() in paths.IMAGE_FORMATS
        if is_for_images and not is_url(output):
            return list(sources)
        self._live = LiveVideos(self._settings, output)
        for source in sources:
            if isinstance(source, Camera) or (is_asked and source.is_live):
                self._live.add(source.name)
        return [source for source in sources if source.name not in self._live]

    def _plan_annotated(self, output: str, sources: Sequence[AnySource]) -> None:
        """Images stay images, unless a video's suffix is given."""
        as_video = not paths.is_folder(output) and Path(output).suffix.lower() in CONTAINERS
        wanted: dict[tuple[AnySource, str | None], tuple[str, str]] = {}
        for source in sources:
            if isinstance(source, Images) and not as_video:
                for image in map(str, source.paths):
                    suffix = Path(image).suffix
                    suffix = suffix if suffix.lower() in paths.IMAGE_FORMATS else ".png"
                    wanted[source, image] = (Path(image).stem, suffix)
            else:
                wanted[source, None] = (paths.stream_stem(source.name), ".mp4")
        chosen = paths.paths_for("-o", output, list(wanted.values())) if wanted else []
        for (source, file), path in zip(wanted, chosen, strict=True):
            if file:
                paths.check_suffixes("images", [path], (*paths.IMAGE_FORMATS, *CONTAINERS))
                self._images.setdefault(source, {})[file] = path
            else:
                paths.check_suffixes("video", [path], CONTAINERS)
                self._videos[source] = path

    def _plan_overlays(self, output: str, sources: Sequence[AnySource]) -> None:
        if any(source.is_live for source in sources):
            raise InputError("An overlay is for files, not for live streams. Use -o.")
        videos = [source for source in sources if source.open_header]
        if not videos:
            return
        if len(videos) < len(sources):
            log.warning("Images get no overlay. Use -o for them.")
        wanted = [(paths.stream_stem(video.name), ".mkv") for video in videos]
        self._overlays = dict(
            zip(videos, paths.paths_for("--overlay", output, wanted), strict=True)
        )
        paths.check_suffixes("an overlay", self._overlays.values(), [".mkv"])
        for video in videos:
            if fault := why_not_copyable(video):
                self.faults[video.name] = fault
                del self._overlays[video]


def _check_combination(settings: Settings) -> None:
    if settings.blur and settings.overlay:
        raise InputError(
            "--overlay copies the video as it is, so --blur would hide nothing. Use -o alone."
        )
    if settings.blur and not (settings.output or settings.address_to_serve):
        raise InputError("--blur hides classes in the annotated output. Add -o.")
    if (settings.segment or settings.retention) and not settings.output:
        raise InputError("--segment and --retention are for the annotated video. Add -o.")
    if settings.jsonl == settings.csv == STANDARD_OUTPUT:
        raise InputError("--jsonl and --csv cannot share standard output. Give one a file.")
    if STANDARD_OUTPUT in (settings.output, settings.overlay):
        raise InputError("Video cannot go to standard output. Give a file.")
