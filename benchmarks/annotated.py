"""One H.264 file: burnt-in boxes against the encoder alone, and an overlay against JSON alone.

python -m benchmarks.annotated CLIP MODEL
"""

import argparse
import statistics
import tempfile
import time
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np

from benchmarks.clips import as_h264, looped
from pipeline import Frame, Pipeline
from pipeline.config.settings import Settings
from pipeline.core.pictures import Size
from pipeline.media.encoders import EncoderOptions, Encoding, thread_count
from pipeline.media.frames import AvPicture
from pipeline.media.layouts import Orientation
from pipeline.render.canvas import Canvas
from pipeline.render.painter import Painter
from pipeline.render.style import Style, text_height
from pipeline.runtime.host import core_count

_LONGEST_LABEL = 12  # in text heights
_COMPARED_EVERY = 10


def encoder_alone(
    encoding: Encoding, frames: list[av.VideoFrame], count: int, rate: Fraction
) -> float:
    """On frames that are ready."""
    name, start = encoding.encoders[0], time.perf_counter()
    codec = av.CodecContext.create(name, "w")
    codec.width, codec.height, codec.pix_fmt = frames[0].width, frames[0].height, "yuv420p"
    codec.framerate, codec.time_base, codec.options = rate, 1 / rate, encoding.options(name)
    codec.thread_count, codec.thread_type = thread_count(name, core_count()), "FRAME"
    for index, frame in enumerate(islice(cycle(frames), count)):
        frame.pts, frame.time_base, frame.pict_type = index, codec.time_base, 0
        codec.encode(frame)
    codec.encode(None)
    return count / (time.perf_counter() - start)


def with_boxes(source: list[av.VideoFrame], results: list[Frame]) -> list[av.VideoFrame]:
    """Boxes that waver from frame to frame are extra work for an encoder."""
    pictures = [AvPicture(frame, 0, Orientation(), 1) for frame in source]
    canvases = [Canvas(picture.layout) for picture in pictures]
    painter = Painter(canvases[0].colour, Style())
    for canvas, picture, result in zip(canvases, pictures, results, strict=False):
        painter.paint(canvas.show(picture), result)
    return [canvas.frame for canvas in canvases]


def drawing_alone(source: list[av.VideoFrame], results: list[Frame]) -> float:
    """One thread copies each picture to a canvas, and draws on it."""
    pictures = [AvPicture(frame, 0, Orientation(), 1) for frame in source]
    canvas = Canvas(pictures[0].layout)
    painter, start = Painter(canvas.colour, Style()), time.perf_counter()
    for picture, result in zip(cycle(pictures), results):
        painter.paint(canvas.show(picture), result)
    return len(results) / (time.perf_counter() - start)


def run(path: Path, model: Path, **outputs: Path | str) -> tuple[float, list[Frame]]:
    """From the start of the decoder to the closed files."""
    with Pipeline(path, model, **outputs) as video:
        frames = list(video)
    return video.stats()["fps"], frames


def psnr_outside_drawings(source: list[av.VideoFrame], results: list[Frame], path: Path) -> float:
    """Of the luma. Each box is left out whole, with the strip above it that may hold its label."""
    errors = []
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        triples = zip(source, results, container.decode(video=0), strict=False)
        for before, result, after in islice(triples, 0, None, _COMPARED_EVERY):
            text = text_height(Size(before.width, before.height))
            outside = np.ones((before.height, before.width), bool)
            for x1, y1, x2, y2 in result.detections.xyxy.astype(int):
                left = max(0, min(x1, before.width - _LONGEST_LABEL * text) - 2)
                top, right = max(0, y1 - 2 * text), x1 + _LONGEST_LABEL * text
                outside[top : y1 + 2 * text, left:right] = False
                outside[y1 : y2 + 2, max(0, x1 - 2) : x2 + 2] = False
            first, second = (f.to_ndarray()[: f.height][outside] for f in (before, after))
            errors.append(np.mean((first.astype(np.float32) - second) ** 2))
    return float(10 * np.log10(255**2 / np.mean(errors)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--loops", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--preset", default="ultrafast")
    arguments = parser.parse_args()
    encoding = Encoding.of(Settings(preset=arguments.preset).part(EncoderOptions), "out.mp4")
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), arguments.model
        h264 = as_h264(arguments.clip, folder / "h264.mp4")
        path, video = looped(h264, arguments.loops, folder / "in.mp4"), folder / "out.mp4"
        with av.open(str(h264)) as container:
            container.streams.video[0].codec_context.thread_type = "AUTO"
            rate, source = container.streams.video[0].guessed_rate, list(container.decode(video=0))
        burning, like_for_like, overlaying = [], [], []
        for _ in range(arguments.rounds):
            alone = encoder_alone(encoding, source, len(source) * arguments.loops, rate)
            burnt, results = run(path, model, output=video, preset=arguments.preset)
            drawn = encoder_alone(encoding, with_boxes(source, results), len(results), rate)
            plain, _ = run(path, model, jsonl=folder / "out.jsonl")
            overlaid, _ = run(path, model, overlay=folder / "out.mkv")
            print(
                f"  encoder alone {alone:,.0f} frames/s, and {drawn:,.0f} on pictures with boxes; "
                f"burnt in {burnt:,.0f}; "
                f"JSON only {plain:,.0f}, overlay {overlaid:,.0f}"
            )
            burning.append(burnt / alone)
            like_for_like.append(burnt / drawn)
            overlaying.append(overlaid / plain)
        boxes = statistics.mean(len(frame.detections) for frame in results)
        print(
            f"Burnt in: {statistics.median(burning):.1%} of the encoder alone "
            f"({statistics.median(like_for_like):.1%} with boxes), "
            f"{psnr_outside_drawings(source, results, video):.1f} dB, "
            f"{video.stat().st_size / path.stat().st_size:.2f} × the source's size, "
            f"{boxes:.1f} boxes a frame"
        )
        print(f"Drawing alone: {drawing_alone(source, results):,.0f} frames/s")
        print(f"Overlay: {statistics.median(overlaying):.1%} of JSON only")


if __name__ == "__main__":
    main()
