from pathlib import Path

import numpy as np
import pytest

from pipeline import Detections, Frame, InputError
from pipeline.core.pictures import RGB, Colour, Size
from pipeline.render.painter import Painter
from pipeline.render.style import Style
from pipeline.render.text import checked_font
from tests.helpers.needs import need

YUV = Colour("bt709", False)


def frame_with(size, boxes, class_ids, labels):
    scores = np.full(len(boxes), 0.9, np.float32)
    return Frame("a", 0, 0, *size, Detections(boxes, scores, class_ids, labels=labels))


def blank(size, colour=YUV):
    steps = (1, 1, 1) if colour == RGB else (1, 2, 2)
    return [np.zeros((size.height // k, size.width // k), np.uint8) for k in steps]


@pytest.mark.parametrize(
    ("size", "colour"),
    [
        (Size(320, 240), YUV),
        (Size(16, 8), YUV),
        (Size(2, 2), YUV),
        (Size(1, 1), RGB),
        (Size(321, 239), RGB),
    ],
)
@pytest.mark.parametrize("corner", [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_labels_stay_inside_the_picture(size, colour, corner):
    planes = blank(size, colour)
    start = np.multiply(corner, np.subtract(size, 1))
    frame = frame_with(size, [[*start, *(start + 1)]], [0], ["a long name"])
    Painter(colour, Style()).paint(planes, frame)
    assert (planes[0] > 0).sum() >= 0.95 * min(size.width, 90) * min(size.height, 16)


@pytest.mark.parametrize("names", [("кот", "пёс"), ("א", "ב"), ("é", "ü")])
def test_other_scripts_get_their_own_letters(names):
    size, pictures = Size(320, 240), []
    for name in (*names, "?" * len(names[0])):
        pictures.append(blank(size))
        Painter(YUV, Style()).paint(pictures[-1], frame_with(size, [[50, 50, 90, 90]], [0], [name]))
    assert len({planes[0].tobytes() for planes in pictures}) == 3


def test_a_font_that_lacks_a_script_is_named_and_can_be_replaced(caplog):
    checked_font(None, ["кот", "person?"])
    assert not caplog.text
    checked_font(None, ["кот", "ψάρι"])
    assert "lacks letters of labels like 'ψάρι'" in caplog.text
    with pytest.raises(InputError, match="is not a font"):
        checked_font(__file__, [])
    dejavu = next(Path("/usr/share/fonts").rglob("DejaVuSans.ttf"), None)
    need("programs", dejavu, "the DejaVu fonts are not installed")
    caplog.clear()
    checked_font(str(dejavu), ["ψάρι"])
    assert not caplog.text


def test_blur_removes_the_detail_of_its_classes_alone():
    size, random = Size(320, 240), np.random.default_rng(0)
    planes = [random.integers(0, 256, plane.shape, np.uint8) for plane in blank(size)]
    frame = frame_with(
        size, [[20.7, 40, 119.2, 200], [180, 40, 300, 200]], [0, 1], ["person", "car"]
    )
    Painter(YUV, Style(blurred=(0,))).paint(planes, frame)
    for plane, k in zip(planes, (1, 2, 2), strict=True):
        rows = slice(44 // k, 196 // k)
        assert plane[rows, 24 // k : 116 // k].std() < 8
        assert plane[rows, 184 // k : 296 // k].std() > 70
