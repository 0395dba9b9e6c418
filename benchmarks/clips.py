"""Inputs for the benchmarks, made from any clip."""

from fractions import Fraction
from itertools import islice
from pathlib import Path

import av

_CAMERA_RATE = 30


def as_h264(
    source: Path,
    target: Path,
    *,
    like_a_camera: bool = False,
    variant: int = 0,
    keyframe_every: int = 60,
    frames: int | None = None,
) -> Path:
    """4 Mbit/s, a keyframe every 60 frames. A camera's has 30 frames/s and no B-frames.

    Each `variant` has other settings, as another recorder would.
    """
    with av.open(str(source)) as reader:
        video = reader.streams.video[0]
        is_like_one = video.average_rate == _CAMERA_RATE and not video.codec_context.has_b_frames
        if video.codec_context.name == "h264" and (is_like_one or not like_a_camera):
            return source
        video.codec_context.thread_type = "AUTO"
        with av.open(str(target), "w") as writer:
            options = {"preset": "veryfast", "g": str(keyframe_every), "b": "4M"}
            if variant:
                options |= {"b": f"{3300 + 50 * variant}k", "refs": str(1 + variant % 4)}
                options |= {"x264-params": f"chroma-qp-offset={variant % 7}"}
            options |= {"bf": "0"} if like_a_camera else {}
            rate = _CAMERA_RATE if like_a_camera else video.average_rate
            stream = writer.add_stream("libx264", rate, options=options)
            codec = stream.codec_context
            codec.width, codec.height = video.codec_context.width, video.codec_context.height
            codec.thread_type = "FRAME"
            for index, frame in enumerate(islice(reader.decode(video), frames)):
                if like_a_camera:
                    frame.pts, frame.time_base = index, Fraction(1, _CAMERA_RATE)
                frame.pict_type = 0  # the encoder's choice, not the source's
                writer.mux(stream.encode(frame))
            writer.mux(stream.encode(None))
    return target


def as_small_stream(source: Path, target: Path) -> Path:
    """A camera's second stream: every third frame at 640×360, with a keyframe every two seconds."""
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        options = {"preset": "veryfast", "g": "20", "b": "400k", "bf": "0"}
        stream = writer.add_stream("libx264", _CAMERA_RATE // 3, options=options)
        stream.width, stream.height = 640, 360
        for index, frame in enumerate(islice(reader.decode(video=0), 0, None, 3)):
            frame.pts, frame.time_base, frame.pict_type = index, Fraction(3, _CAMERA_RATE), 0
            writer.mux(stream.encode(frame))
        writer.mux(stream.encode(None))
    return target


def looped(source: Path, times: int, target: Path) -> Path:
    """The video's packets, repeated."""
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        video = reader.streams.video[0]
        stream = writer.add_stream_from_template(video)
        for turn in range(times):
            reader.seek(0)
            for packet in reader.demux(video):
                if packet.size:
                    packet.pts += turn * video.duration
                    packet.dts += turn * video.duration
                    packet.stream = stream
                    writer.mux(packet)
    return target
