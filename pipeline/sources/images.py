"""Images, as one stream."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

import av

from pipeline.core.pictures import Gamut
from pipeline.core.protocols import Source
from pipeline.errors import SourceError, reason
from pipeline.media.containers import open_video
from pipeline.media.conversion import Converter
from pipeline.media.frames import AvPicture
from pipeline.media.layouts import orientation_of
from pipeline.media.timing import DEFAULT_RATE
from pipeline.sources.file.video import OnPackets

if TYPE_CHECKING:
    from pipeline.gpu.device import Gpu


class Images(Source):
    """Image files, as the frames of one stream."""

    rate = DEFAULT_RATE  # images carry no time, and a video of them needs one
    gamut = Gamut()
    open_header = None

    def __init__(self, paths: Sequence[str], name: str) -> None:
        self.name = name
        self.frame_count: int | None = len(paths)
        self.paths = paths
        faults: list[str] = []
        first = next(
            self.pictures(lambda fault: faults.append(fault) if not faults else None), None
        )
        if first is None:
            raise SourceError(faults[0])
        self.first = first.layout
        self.size = first.layout.size if len(paths) == 1 else None

    def use(self, gpu: "Gpu | None", threads: int) -> None:
        """Starting NVDEC or a thread pool takes longer than decoding an image."""

    def pictures(
        self, on_damage: Callable[[str], None], on_packets: OnPackets | None = None
    ) -> Generator[AvPicture]:
        index = 0
        for path in self.paths:
            try:
                picture = _read_image(path, float(index / self.rate))
            except SourceError as error:
                on_damage(str(error))
                continue
            yield picture
            index += 1


def _read_image(path: str, time: float) -> AvPicture:
    container, stream = open_video(path, is_image=True)
    stream.codec_context.thread_count = 1
    # Or a cut JPEG would pass as a picture that is partly grey.
    stream.codec_context.options = {"err_detect": "explode"}
    with container:
        try:
            frame = next(container.decode(stream), None)
        except av.FFmpegError as error:
            raise SourceError(f"{path} is damaged: {reason(error)}. Copy it again.") from None
    if frame is None:
        raise SourceError(f"{path} holds no picture. Check that it opens in a viewer.")
    with closing(Converter()) as converter:
        return AvPicture(converter.readable(frame), time, orientation_of(frame), 1, file=path)
