"""Inputs for the benchmarks, made from any clip."""

from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path

import av
import cv2
import numpy as np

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


def emptied(source: Path, target: Path) -> Path:
    """Four seconds of the scene with a sensor's noise and nobody in it, encoded as by `as_h264`."""
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        video = reader.streams.video[0]
        some = [frame.to_ndarray() for frame in islice(reader.decode(video), 0, None, 40)]
        # Blurred, or a model would still see those who stand in one place.
        scene = cv2.blur(np.median(some, axis=0), (41, 41))
        options = {"preset": "veryfast", "g": "60", "b": "4M"}
        stream = writer.add_stream("libx264", video.average_rate, options=options)
        stream.width, stream.height, stream.thread_type = video.width, video.height, "FRAME"
        noise = np.random.default_rng(0).normal(0, 3, (7, *scene.shape))
        pictures = np.uint8((scene + noise).clip(0, 255))
        for picture in islice(cycle(pictures), 120):
            writer.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "yuv420p")))
        writer.mux(stream.encode(None))
    return target


def looped(source: Path, times: int, target: Path) -> Path:
    """The video's packets, repeated."""
    return joined([source] * times, target)


def joined(sources: list[Path], target: Path) -> Path:
    """The packets of videos that were encoded alike, one after another."""
    stream, offset = None, 0
    with av.open(str(target), "w") as writer:
        for source in sources:
            with av.open(str(source)) as reader:
                video = reader.streams.video[0]
                stream = stream or writer.add_stream_from_template(video)
                assert stream.codec_context.extradata == video.codec_context.extradata
                for packet in reader.demux(video):
                    if packet.size:
                        packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                        packet.stream = stream
                        writer.mux(packet)
                offset += video.duration
    return target
