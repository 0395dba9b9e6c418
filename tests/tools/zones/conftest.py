import numpy as np
import pytest
from onnx import numpy_helper

from tests.helpers import media, toy_model


def crossing(index):
    """A red square goes to and fro in the upper half. A dim green one goes right, further down."""
    picture = np.zeros((media.HEIGHT, media.WIDTH, 3), np.uint8)
    red = min(index // 4 % 14, 14 - index // 4 % 14)
    for column, row, colour in ((red, 1, (255, 0, 0)), (min(7, index // 6), 4, (0, 160, 0))):
        x, y = column * media.CELL, row * media.CELL
        picture[y : y + media.CELL, x : x + media.CELL] = colour
    return picture


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """Its boxes are three squares wide, so that the tracker can follow a square's steps."""
    model = toy_model.build()
    [bias] = (one for one in model.graph.initializer if one.name == "b16")
    bias.CopyFrom(numpy_helper.from_array(np.float32([0.5, 0.5, np.log(3), 0]), "b16"))
    return toy_model.save(model, tmp_path_factory.mktemp("model") / "wide.onnx")


@pytest.fixture(scope="session")
def walk(tmp_path_factory):
    """11.2 s, in which red crosses the middle twice each way, and green once."""
    path = tmp_path_factory.mktemp("walk") / "walk.mp4"
    return media.write_video(path, map(crossing, range(112)))
