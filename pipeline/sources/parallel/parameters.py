"""Decides which streams can share a decoder, as creating one takes 70 ms."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import av
from av.codec.hwaccel import HWAccel

from pipeline.gpu import captures
from pipeline.media.containers import fraction, is_bare
from pipeline.media.nal import CODECS, UnitReader, length_prefixed, type_of
from pipeline.media.parameter_sets import (
    PPS,
    header_of,
    sequence_format,
    sequence_sets,
    sets_in_header,
)

# What a container may say, and the stream leave out.
_SETTINGS = (
    *("extradata", "width", "height", "reorder_depth"),
    *("color_range", "colorspace", "color_primaries", "color_trc"),
)
_EMPTY_AVCC = bytes([1, 100, 0, 40, 0xFF, 0xE0, 0])
_USUAL_REFERENCES = 4  # a stream with fewer counts as having these


@dataclass(frozen=True)
class CodecParameters:
    """A decoder's settings. Streams with equal ones share decoders."""

    codec: str
    settings: tuple[Any, ...]
    picture_bytes: int = field(compare=False)
    format: tuple[Any, ...]  # what else FFmpeg would make a new decoder for
    # FFmpeg counts NVDEC's surfaces by the first stream, and later ones may need this many more.
    spare_surfaces: int = field(default=0, compare=False)

    @classmethod
    def of(cls, codec: av.VideoCodecContext, picture_bytes: int) -> tuple[Self, bytes]:
        """Returns a stream's parameters, and the parameter sets that they leave out.

        Those sets are sent before a segment, to reconfigure a shared decoder. For H.264 that is all
        of them. For HEVC, another SPS would make FFmpeg create a new decoder anyway.
        """
        name, settings = codec.name, {key: getattr(codec, key) for key in _SETTINGS}
        kind: tuple[Any, ...] = codec.pix_fmt, fraction(codec.sample_aspect_ratio)
        sets, sent, spare = sets_in_header(name, codec.extradata), list[bytes](), 0
        sequences = sequence_sets(name, sets)
        is_plain = UnitReader(name, codec.extradata).length_size == 4 and len(sequences) == 1
        with suppress(ValueError, IndexError):  # the decoder will tell what is damaged
            if is_plain and name == "hevc":
                kept = [unit for unit in sets if type_of(name, unit) != PPS]
                settings["extradata"] = header_of(name, kept)
                sent = [unit for unit in sets if unit not in kept]
            elif is_plain:
                own = sequence_format(sequences[0])
                shared = own._replace(references=max(own.references, _USUAL_REFERENCES))
                settings["extradata"], spare = _EMPTY_AVCC, shared.references - own.references
                kind, sent = (*kind, *shared), sets
        return cls(name, (*settings.values(),), picture_bytes, kind, spare), length_prefixed(sent)

    def new_decoder(self, nvdec: HWAccel | None, threads: int) -> av.VideoCodecContext:
        codec = av.CodecContext.create(self.codec, "r", nvdec)
        assert isinstance(codec, av.VideoCodecContext)
        for name, value in zip(_SETTINGS, self.settings, strict=True):
            setattr(codec, name, value)
        codec.options = {"extra_hw_frames": str(self.spare_surfaces)}
        codec.thread_count, codec.thread_type = threads, "FRAME"
        if nvdec:
            captures.keep_decoder(codec)
        return codec


def can_be_segmented(stream: av.VideoStream) -> bool:
    """Whether a stream can be decoded in parallel segments.

    AVI and bare streams cannot, as they get their times from the order of one decoder's output.
    """
    is_timed = not is_bare(stream.container) and stream.container.format.name != "avi"
    return is_timed and stream.codec_context.name in CODECS
