"""Small videos and images whose right answers are known."""

import json
from fractions import Fraction

import av
import cv2
import numpy as np

WIDTH, HEIGHT, CELL = 256, 192, 32


def box_in(index):
    column, row = index % 8, index // 8 % 6
    return [column * CELL, row * CELL, (column + 1) * CELL, (row + 1) * CELL]


def scene(index):
    """RGB, black but for one square whose place and colour tell `index`."""
    picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    x1, y1, x2, y2 = box_in(index)
    picture[y1:y2, x1:x2, index % 3] = 255
    return picture


def assert_shows_scene(frame, index):
    assert (frame.width, frame.height) == (WIDTH, HEIGHT)
    assert frame.detections.class_id.tolist() == [index % 3]
    np.testing.assert_allclose(frame.detections.xyxy[0], box_in(index), atol=1)


def write_video(
    path,
    pictures,
    codec="libx264",
    pix_fmt="yuv420p",
    *,
    times_ms=None,
    options=None,
    container_options=None,
    prepare=lambda stream: None,
    colorspace="ITU601",
    color_range="MPEG",
    sound=None,
):
    """`sound` holds the arguments of `add_beep`."""
    pictures = list(pictures)
    with av.open(f"file:{path}", "w", container_options=container_options or {}) as container:
        stream = container.add_stream(codec, 10, options=options or {})
        context = stream.codec_context
        context.height, context.width = pictures[0].shape[:2]
        context.pix_fmt, context.time_base = pix_fmt, Fraction(1, 1000)
        if pix_fmt.startswith(("yuv", "nv")):
            context.colorspace = {"ITU601": 6, "ITU709": 1, "BT2020": 9}[colorspace]
            context.color_range = {"MPEG": 1, "JPEG": 2}[color_range]
        prepare(stream)
        beep = add_beep(container, **sound) if sound else []
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
            if pix_fmt.startswith(("yuv", "nv")):
                frame = frame.reformat(
                    format=pix_fmt, dst_colorspace=context.colorspace, dst_color_range=color_range
                )
            frame.pts = times_ms[index] if times_ms else 100 * index
            frame.time_base = context.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        container.mux(list(beep))
    return path


def add_beep(container, codec, rate=48000, start=0.0, end=2.0, gap=(0, 0)):
    """The packets of a new track, which is silent but for a beep at 1 s, and has none in `gap`."""
    stream = container.add_stream(codec, rate, layout="mono")
    stream.metadata["language"] = "fra"
    times = np.arange(round(start * rate), round(end * rate)) / rate
    wave = np.sin(2000 * np.pi * times) * ((times >= 1) & (times < 1.2)) * 16000
    frame = av.AudioFrame.from_ndarray(np.int16([wave]), "s16", "mono")
    frame.sample_rate, frame.pts, frame.time_base = rate, round(start * rate), Fraction(1, rate)

    def packets():
        for piece in av.AudioResampler(frame_size=rate // 50).resample(frame):
            if not gap[0] <= piece.time < gap[1]:
                yield from stream.encode(piece)
        yield from stream.encode(None)

    return packets()


def read_sound(path):
    """The codec, and the times of the beeps and of the end, from the first picture."""
    zero = read_video(path)[0][0]
    with av.open(f"file:{path}") as container:
        stream, beeps = container.streams.audio[0], []
        for frame in container.decode(stream):
            samples = np.abs(frame.to_ndarray()[0].astype(float))
            loud = samples > (8000 if frame.format.name.startswith("s16") else 0.25)
            time = frame.time + loud.argmax() / frame.sample_rate - zero
            if loud.any() and (not beeps or time > beeps[-1] + 0.5):
                beeps.append(time)
        end = frame.time + frame.samples / frame.sample_rate - zero
        return stream.codec_context.codec.canonical_name, beeps, end


def payloads(path, kind="video"):
    with av.open(f"file:{path}") as container:
        return [bytes(packet) for packet in container.demux(**{kind: 0}) if packet.size]


def write_image(path, picture):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, picture[..., ::-1])[1].tobytes())
    return path


def read_video(path):
    """Each frame's time and RGB picture, by FFmpeg alone."""
    with av.open(f"file:{path}") as container:
        return [(f.time, f.to_ndarray(format="rgb24")) for f in container.decode(video=0)]


def times_of(path):
    return [time for time, _ in read_video(path)]


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]
