"""NVDEC decoders for a command's first file, made while the command imports its libraries."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from pipeline.gpu import captures
from pipeline.gpu.context import primary_context

if TYPE_CHECKING:
    import av

    from pipeline.sources.parallel.parameters import CodecParameters

    Kind = tuple[CodecParameters, frozenset[bytes]]  # with the parameter sets inside the stream

_FOR_AN_ENGINE = 2
_FRAMES_FOR_EACH = 60  # fewer are decoded in less time than it takes to free their decoder


class SpareDecoders:
    """Creates NVDEC decoders ahead of time, in the background.

    The driver takes 70 ms for each, and slows the running decoders meanwhile.
    """

    current: ClassVar["SpareDecoders | None"] = None

    def __init__(
        self, path: str, file_count: int, gpu_index: int, wait: Callable[[], None]
    ) -> None:
        """No decoder is created until `wait` has returned."""
        self._wait = wait
        self._path, self._file_count, self._index = path, file_count, gpu_index
        self._kind: Kind | None = None
        self._made: list[av.VideoCodecContext] = []
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        SpareDecoders.current = self
        threading.Thread(target=self._run, name="spare-decoders").start()
        return self

    def __exit__(self, *_: object) -> None:
        SpareDecoders.current = None
        self.stop()

    def stop(self) -> None:
        """Stops creating decoders."""
        self._stopping.set()

    def count(self, kind: "Kind") -> int:
        return len(self._made) * (kind == self._kind)

    def take(self, kind: "Kind") -> "av.VideoCodecContext | None":
        return self._made.pop() if self.count(kind) else None

    def _run(self) -> None:
        """Creates the decoders. Errors are ignored: the file's own reader will report them."""
        with suppress(Exception):
            if Path(self._path).is_file():
                self._make()

    def _make(self) -> None:
        from pipeline.media import nvdec
        from pipeline.media.containers import open_video
        from pipeline.media.nal import UnitReader
        from pipeline.media.packets import with_prefix
        from pipeline.sources.parallel.parameters import CodecParameters, can_be_segmented

        container, stream = open_video(self._path)
        with container, primary_context(self._index):
            if not can_be_segmented(stream):
                return
            codec, keyframe = stream.codec_context, next(container.demux(stream))
            parameters, prefix = CodecParameters.of(codec, 0)
            inside = UnitReader(codec.name, codec.extradata).kind_of(keyframe).parameter_sets
            self._kind = parameters, frozenset(inside)
            seconds = (container.duration or 0) / 1e6
            frames = self._file_count * (stream.frames or seconds * (stream.guessed_rate or 0))
            wanted = min(_FOR_AN_ENGINE * nvdec.engine_count(), int(frames / _FRAMES_FOR_EACH))
            self._wait()
            for _ in range(wanted):
                if self._stopping.is_set():
                    return
                decoder = parameters.new_decoder(nvdec.accelerator(self._index), 1)
                with captures.held_off():
                    [frame] = decoder.decode(with_prefix(prefix, keyframe)) + decoder.decode(None)
                if frame.format.name != "cuda" or nvdec.why_unsuited(codec.name, frame):
                    return
                decoder.flush_buffers()
                self._made.append(decoder)
