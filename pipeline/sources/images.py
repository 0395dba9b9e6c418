"""Images, as one stream."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from pipeline.core.protocols import Source
from pipeline.errors import SourceError
from pipeline.media.conversion import Converter
from pipeline.media.frames import AvPicture
from pipeline.media.images import decode_image
from pipeline.media.layouts import orientation_of
from pipeline.media.timing import DEFAULT_RATE
from pipeline.sources.file.video import OnPackets


class Images(Source):
    """Image files, as the frames of one stream."""

    rate = DEFAULT_RATE  # images carry no time, and a video of them needs one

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

    def coded_pictures(self) -> Generator[bytes]:
        for path in self.paths:
            with suppress(OSError):
                yield Path(path).read_bytes()

    def pictures(
        self, on_damage: Callable[[str], None], on_packets: OnPackets | None = None
    ) -> Generator[AvPicture]:
        index = 0
        for path in self.paths:
            try:
                for frame in decode_image(path):
                    with closing(Converter()) as converter:
                        shown = converter.readable(frame)
                    time = float(index / self.rate)
                    yield AvPicture(shown, time, orientation_of(frame), 1, file=path)
                    index += 1
            except SourceError as error:
                on_damage(str(error))
