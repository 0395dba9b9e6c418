"""What the page shows of a moment: a thumbnail, and a clip where a browser cannot play the file."""

import io
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from pipeline.core.detections import Detections
from pipeline.core.pictures import RGB, Size
from pipeline.core.protocols import Picture
from pipeline.core.results import Frame
from pipeline.errors import SourceError
from pipeline.media.containers import open_video
from pipeline.render.painter import Painter
from pipeline.render.style import Style
from pipeline.search.moments import Moment
from pipeline.sources.discover import pictures_from

_THUMBNAIL, _CLIP = Size(480, 480), Size(640, 640)
_CLIP_S, _SHORTEST_STEP_S = 6.0, 0.06
_MILLISECOND = Fraction(1, 1000)
# What browsers play: FFmpeg's name of the container by its suffix, and the codecs.
_CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".webm": "webm"}
_CODECS, _PIXELS = ("h264", "vp8", "vp9", "av1"), ("yuv420p", "yuvj420p")
_LATEST_START_S = 0.1  # a browser cannot be relied on to seek in a file that starts later


def start_in_a_browser(path: str) -> float | None:
    """The time that a browser gives the first picture. None if a link could not lead to a time."""
    with suppress(SourceError, av.FFmpegError):
        container, video = open_video(path)
        with container:
            start = float((video.start_time or 0) * (video.time_base or 0))
            codec = video.codec_context
            if (
                _CONTAINERS.get(Path(path).suffix.lower()) in container.format.name.split(",")
                and codec.codec.canonical_name in _CODECS
                and codec.pix_fmt in _PIXELS
                and 0 <= start <= _LATEST_START_S
            ):
                return start
    return None


def thumbnail(moment: Moment, path: str, *, is_video: bool) -> bytes:
    """A JPEG of the best frame, with its box. Empty if the file can no longer be read."""
    with closing(pictures_from(path, moment.time, is_video=is_video)) as pictures:
        for picture in pictures:
            size = picture.layout.size
            small = _resized(picture, size.within(_THUMBNAIL))
            found = Detections([moment.box], [moment.score], [0], labels=[moment.label])
            Painter(RGB, Style(parts=frozenset({"boxes"}))).paint_bgr(
                small, Frame("", 0, 0, *size, found)
            )
            return cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes()
    return b""


def clip(moment: Moment, path: str) -> bytes:
    """A small MP4 of some seconds from the best frame on, without sound."""
    file, last_s = io.BytesIO(), -_SHORTEST_STEP_S
    with (
        av.open(file, "w", "mp4") as container,
        closing(pictures_from(path, moment.time)) as pictures,
    ):
        options = {"preset": "veryfast", "crf": "28", "bf": "0"}
        video = container.add_stream("libx264", 15, options=options, time_base=_MILLISECOND)
        for index, picture in enumerate(pictures):
            if not index:
                first_s, (width, height) = picture.time, picture.layout.size.within(_CLIP)
                video.width, video.height = size = Size(width + width % 2, height + height % 2)
                video.codec_context.colorspace = 6  # BT.601, by which PyAV converts
            if (seconds := picture.time - first_s) > _CLIP_S:
                break
            if seconds >= last_s + _SHORTEST_STEP_S:
                frame = av.VideoFrame.from_ndarray(_resized(picture, size), "bgr24")
                frame.pts, frame.time_base, last_s = round(1000 * seconds), _MILLISECOND, seconds
                container.mux(video.encode(frame))
        if last_s >= 0:
            container.mux(video.encode(None))
    return file.getvalue()


def _resized(picture: Picture, size: Size) -> np.ndarray:
    small = cv2.resize(picture.snapshot()(), size, interpolation=cv2.INTER_AREA)
    return np.asarray(small, np.uint8)
