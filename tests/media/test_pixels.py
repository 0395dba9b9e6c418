"""The model sees the colours and the lines that a player shows."""

from fractions import Fraction

import av
import numpy as np
import pytest

from pipeline import Pipeline
from tests.helpers import media

BARS = np.array([(r, g, b) for r in (0, 191) for g in (0, 191) for b in (0, 191)] + [(255,) * 3])
BAR_WIDTH, HEIGHT = 32, 144
# Red and blue weights, by FFmpeg's number for each matrix.
WEIGHTS = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
LOSSLESS = {
    "libx264": {"qp": "1"},
    "libx265": {"x265-params": "qp=1:bframes=0:log-level=none"},
    "ffv1": {},
}


def as_frame(colours, pix_fmt, matrix, full_range):
    """Bars of these R'G'B' in 0..1, by the formulas of ITU-T H.273."""
    red, blue = WEIGHTS[matrix]
    luma = colours @ (red, 1 - red - blue, blue)
    chroma = [(colours[:, 2] - luma) / (2 - 2 * blue), (colours[:, 0] - luma) / (2 - 2 * red)]
    unit = 4 if "10" in pix_fmt else 1
    peak = 256 * unit - 1
    values = [luma * peak if full_range else (16 + 219 * luma) * unit]
    values += [128 * unit + c * (peak if full_range else 224 * unit) for c in chroma]
    frame = av.VideoFrame(BAR_WIDTH * len(colours), HEIGHT, pix_fmt)
    for plane, row in zip(frame.planes, values, strict=False):
        rows = np.frombuffer(plane, np.uint16 if unit == 4 else np.uint8).reshape(plane.height, -1)
        rows[:, : plane.width] = row.round().clip(0, peak).repeat(plane.width // len(colours))
    frame.colorspace, frame.color_range = matrix, 1 + full_range
    return frame


def write(path, frames, codec, options=None):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, options=options or LOSSLESS.get(codec, {}))
        context = stream.codec_context
        for name in (
            "width",
            "height",
            "colorspace",
            "color_range",
            "color_trc",
            "color_primaries",
        ):
            setattr(context, name, getattr(frames[0], name))
        context.pix_fmt = frames[0].format.name
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = index, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def bars_seen(path, toy, device):
    [frame] = Pipeline(path, toy, device=device, keep_frames=True)
    return frame.image()[HEIGHT // 2, BAR_WIDTH // 2 :: BAR_WIDTH, ::-1].astype(int)


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    """A model that returns its input, in RGB from 0 to 1."""
    from onnx import TensorProto, helper, save

    shape = ["batch", 3, HEIGHT, BAR_WIDTH * len(BARS)]
    ends = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, shape)] for n in ("in", "out")]
    graph = helper.make_graph([helper.make_node("Relu", ["in"], ["out"])], "echo", *ends)
    path = tmp_path_factory.mktemp("echo") / "echo.onnx"
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
    return path


def test_colour_bars_reach_the_model(device, echo, tmp_path):
    formats = [("libx264", "yuv420p"), ("libx265", "yuv420p10le"), ("libx264", "yuv422p")]
    formats += [("libx264", "yuv444p"), ("ffv1", "yuv422p10le"), ("ffv1", "yuv444p10le")]
    paths = [
        write(
            tmp_path / f"{pix_fmt}-{matrix}-{full}.mkv",
            [as_frame(BARS / 255, pix_fmt, matrix, full)],
            codec,
        )
        for codec, pix_fmt in formats
        for matrix in WEIGHTS
        for full in (False, True)
    ]
    errors = {}
    for frame in Pipeline(paths, echo, family="raw", device=device, precision="fp32"):
        seen = 255 * frame.tensors["out"][:, HEIGHT // 2, BAR_WIDTH // 2 :: BAR_WIDTH].T
        errors[frame.stream] = np.abs(seen - BARS).max()
    print(f"Largest error on {device}: {max(errors.values()):.2f} of 255")
    assert len(errors) == len(paths)
    assert not {name: error for name, error in errors.items() if error > 3}


@pytest.mark.parametrize("pix_fmt", ["gray", "gray10le"])
@pytest.mark.parametrize("full_range", [False, True])
def test_grey(device, toy, tmp_path, pix_fmt, full_range):
    greys = np.array([0, 40, 128, 200, 255])[:, None].repeat(3, 1)
    path = write(tmp_path / "a.mkv", [as_frame(greys / 255, pix_fmt, 1, full_range)], "ffv1")
    np.testing.assert_allclose(bars_seen(path, toy, device), greys, atol=2)


@pytest.mark.parametrize(("alphas", "shares"), [((255, 128, 0), (1, 0.5, 0)), ((0, 0), (1, 1))])
def test_what_is_transparent_lies_over_black(toy, tmp_path, alphas, shares):
    row = np.uint8([(200, 100, 50, alpha) for alpha in alphas]).repeat(BAR_WIDTH, 0)
    frame = av.VideoFrame.from_ndarray(np.tile(row, (HEIGHT, 1, 1)), "rgba")
    path = write(tmp_path / "a.mov", [frame], "png")
    np.testing.assert_allclose(
        bars_seen(path, toy, "cpu"), np.outer(shares, (200, 100, 50)), atol=1
    )


def as_hdr(sdr, transfer):
    """SDR colours placed in HDR as ITU-R BT.2408 says, with the curves of BT.2100."""
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * sdr**2.4 @ np.transpose(to_bt2020)
    if transfer == 16:
        power = (nits / 10_000) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    luminance = np.maximum(nits @ (0.2627, 0.6780, 0.0593), 1e-9)[:, None] / 1000
    scene = nits / 1000 * luminance ** (-0.2 / 1.2)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
def test_hdr_keeps_its_mid_tones_and_the_order_of_its_highlights(device, toy, tmp_path, transfer):
    mid_tones = [(0, 0, 0), (60, 60, 60), (200, 150, 120), (80, 140, 200), (90, 180, 70)]
    highlights = [(level,) * 3 for level in (255, 320, 490)]
    frame = as_frame(as_hdr(np.divide(mid_tones + highlights, 255), transfer), "yuv420p10le", 9, 0)
    frame.color_primaries, frame.color_trc = 9, transfer
    path = write(tmp_path / "a.mp4", [frame], "libx265")
    seen = bars_seen(path, toy, device)
    np.testing.assert_allclose(seen[:5], mid_tones, atol=4)
    assert 235 < seen[5, 1] < seen[6, 1] < seen[7, 1]
    Pipeline(path, toy, device=device, output=tmp_path / "out.mp4").run()
    with av.open(str(tmp_path / "out.mp4")) as container:
        out = next(container.decode(video=0))
        assert (out.colorspace, out.color_primaries, out.color_trc) == (1, 1, 1)


@pytest.mark.parametrize("progressive_frames", [0, 6])
def test_interlaced_video_shows_its_first_field(device, toy, tmp_path, progressive_frames):
    def clip(name, count, combed):
        pictures = []
        for index in range(count):
            pictures.append(media.scene(3 * index + 9).max(2, keepdims=True).repeat(3, 2))
            if combed:
                pictures[-1][1::2] = media.scene(3 * index + 10).max(2, keepdims=True)[1::2]
        params = {"x264-params": "tff=1", "flags": "+ildct+ilme"} if combed else {}
        frames = [av.VideoFrame.from_ndarray(p).reformat(format="yuv420p") for p in pictures]
        if not frames:
            return b""
        # PyAV cannot mark a frame as interlaced; a filter can.
        graph = av.filter.Graph()
        source = graph.add_buffer(None, media.WIDTH, media.HEIGHT, "yuv420p", None, Fraction(1))
        marker = graph.add("setfield", "tff" if combed else "prog")
        graph.link_nodes(source, marker, graph.add("buffersink")).configure()
        marked = [graph.push(frame) or graph.pull() for frame in frames]
        return write(tmp_path / name, marked, "libx264", {"qp": "5", **params}).read_bytes()

    path = tmp_path / "a.h264"
    path.write_bytes(clip("1.h264", progressive_frames, False) + clip("2.h264", 6, True))
    frames = list(Pipeline(path, toy, device=device, keep_frames=True))
    assert [round(f.time * 10) for f in frames] == list(range(progressive_frames + 6))
    for index, frame in enumerate(frames[progressive_frames:]):
        x1, y1, x2, y2 = media.box_in(3 * index + 9)
        assert frame.image()[y1 + 4 : y2 - 4, x1 + 4 : x2 - 4].mean() > 240
