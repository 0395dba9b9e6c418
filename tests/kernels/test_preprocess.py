"""The fused kernels against OpenCV's and Pillow's resize, and the standards' colour equations."""

import itertools

import cv2
import numpy as np
import pytest
from PIL import Image

from pipeline.core.pictures import RGB, Colour, InputFormat, Size
from pipeline.media.layouts import Orientation, layout_for
from tests.helpers.kernel_runners import SIMULATED, OnCpu, runner_for

pytestmark = pytest.mark.filterwarnings("ignore:.*Grid size")

TARGET = Size(20, 7) if SIMULATED else Size(97, 65)
SIZES = [Size(37, 23), Size(1, 1), Size(9, 40)] + [Size(641, 359), Size(1920, 1080)] * (
    not SIMULATED
)
# Published coefficients: red from V, green from U and V, blue from U; for full-range values.
EQUATIONS = {
    "bt601": (1.402, 0.344136, 0.714136, 1.772),
    "bt709": (1.5748, 0.187324, 0.468124, 1.8556),
    "bt2020": (1.4746, 0.164553, 0.571353, 1.8814),
}
BT709 = Colour("bt709", full_range=False)
IMAGENET = InputFormat("rgb", 1 / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), "letterbox")
RESIZES = {
    "linear": cv2.resize,
    "cubic": lambda plane, size: cv2.resize(plane, size, interpolation=cv2.INTER_CUBIC),
    "linear_antialias": lambda plane, size: np.array(Image.fromarray(plane).resize(size, 2)),
    "cubic_antialias": lambda plane, size: np.array(Image.fromarray(plane).resize(size, 3)),
}


@pytest.fixture(params=["cpu", "cuda"])
def runner(request):
    return runner_for(request.param)


def noise(pixel_format, size, colour=BT709, orientation=Orientation(), padding=13):  # noqa: B008
    """Random channels, and the same as a decoder would store them, with padded rows."""
    random = np.random.default_rng(size)
    half = (-(-size.height // 2), -(-size.width // 2))
    shapes = [size[::-1]] * 3 if pixel_format == "rgb24" else [size[::-1], half, half]
    channels = [random.integers(0, 256, shape, np.uint8) for shape in shapes]
    planes = {
        "yuv420p": lambda: [channel[..., None] for channel in channels],
        "nv12": lambda: [channels[0][..., None], np.dstack(channels[1:])],
        "rgb24": lambda: [np.dstack(channels)],
    }[pixel_format]()
    chunks, stored = [], []
    for plane in planes:
        rows = np.pad(plane.reshape(len(plane), -1), ((0, 0), (0, padding)), constant_values=255)
        stored.append((sum(map(len, chunks)), rows.shape[1], plane.shape[1], len(plane)))
        chunks.append(rows.ravel())
    colour = RGB if pixel_format == "rgb24" else colour
    layout = layout_for(pixel_format, tuple(stored), colour, orientation, 1)
    return channels, (np.concatenate(chunks), layout)


def reference(channels, colour, takes):
    height, width = channels[0].shape
    new = TARGET
    if takes.fit != "stretch":
        ratio = min(TARGET.width / width, TARGET.height / height)
        new = Size(max(1, round(width * ratio)), max(1, round(height * ratio)))
    if takes.fit == "crop":
        least = [int(side / takes.crop) for side in TARGET]
        new = max(
            Size(least[0], height * least[0] // width), Size(width * least[1] // height, least[1])
        )
    a, b, c = (RESIZES[takes.resize](np.float32(channel), new) for channel in channels)
    if colour.matrix != "rgb":
        y, u, v = a, b - 128, c - 128
        if not colour.full_range:
            y, u, v = (y - 16) * 255 / 219, u * 255 / 224, v * 255 / 224
        red_v, green_u, green_v, blue_u = EQUATIONS[colour.matrix]
        a, b, c = y + red_v * v, y - green_u * u - green_v * v, y + blue_u * u
    picture = np.dstack([a, b, c] if takes.channels == "rgb" else [c, b, a]).clip(0, 255)
    spare = np.subtract(TARGET, new)[::-1]
    before = spare * 0 if takes.fit == "letterbox_top_left" else spare // 2
    if takes.fit == "crop":
        top, left = (round(-side / 2) for side in spare)
        picture = picture[top:, left:][: TARGET.height, : TARGET.width]
        before = spare = spare * 0
    margins = [*zip(before, spare - before, strict=True), (0, 0)]
    picture = np.pad(picture, margins, constant_values=takes.pad)
    return ((picture * takes.scale - takes.mean) / takes.std).transpose(2, 0, 1)


def assert_close(found, expected, takes):
    np.testing.assert_allclose(found, expected, atol=0.2 * takes.scale / min(takes.std))


@pytest.mark.parametrize(
    "takes",
    [
        InputFormat(),
        InputFormat("bgr", fit="letterbox_top_left"),
        IMAGENET,
        InputFormat(fit="crop", crop=0.875, resize="cubic"),
        IMAGENET._replace(resize="linear_antialias"),
        InputFormat(fit="crop", crop=0.875, resize="cubic_antialias"),
    ],
    ids=str,
)
def test_one_batch_of_mixed_formats_odd_sizes_and_padded_rows(runner, takes):
    cases = [noise(*case) for case in itertools.product(["yuv420p", "nv12", "rgb24"], SIZES)]
    found = runner.preprocess([picture for _, picture in cases], takes, TARGET)
    for result, (channels, (_, layout)) in zip(found, cases, strict=True):
        assert_close(result, reference(channels, layout.colour, takes), takes)


def test_every_matrix_and_range(runner):
    colours = [Colour(*pair) for pair in itertools.product(EQUATIONS, (False, True))]
    cases = [noise("nv12", SIZES[0], colour) for colour in colours]
    found = runner.preprocess([picture for _, picture in cases], InputFormat(), TARGET)
    for result, (channels, _), colour in zip(found, cases, colours, strict=True):
        assert_close(result, reference(channels, colour, InputFormat()), InputFormat())


@pytest.mark.parametrize("takes", [IMAGENET, IMAGENET._replace(resize="linear_antialias")], ids=str)
def test_every_orientation(runner, takes):
    turns = [Orientation(*flags) for flags in itertools.product((False, True), repeat=3)]
    cases = [noise("nv12", SIZES[0], orientation=turn) for turn in turns]
    found = runner.preprocess([picture for _, picture in cases], takes, TARGET)
    for result, (channels, _), turn in zip(found, cases, turns, strict=True):
        steps = np.s_[:: -1 if turn.flip else 1, :: -1 if turn.mirror else 1]
        upright = [(channel.T if turn.transpose else channel)[steps] for channel in channels]
        assert_close(result, reference(upright, BT709, takes), takes)


def test_cuda_agrees_with_the_cpu():
    pictures = [noise(name, size)[1] for name in ("yuv420p", "rgb24") for size in SIZES]
    on_cuda = runner_for("cuda").preprocess(pictures, IMAGENET, TARGET)
    assert_close(on_cuda, OnCpu().preprocess(pictures, IMAGENET, TARGET), IMAGENET)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "nv12", "rgb24"])
def test_every_ratio_that_the_cpu_fetches_in_its_own_way(pixel_format):
    """From rows shorter than one shuffle to columns too far apart for one, both ways round."""
    for width, mirror in itertools.product([*range(1, 40), *range(41, 1700, 23)], (False, True)):
        turn = Orientation(mirror=mirror)
        channels, picture = noise(pixel_format, Size(width, 4), orientation=turn, padding=0)
        [found] = OnCpu().preprocess([picture], InputFormat(), TARGET)
        upright = [channel[:, :: -1 if mirror else 1] for channel in channels]
        assert_close(found, reference(upright, picture[1].colour, InputFormat()), InputFormat())
