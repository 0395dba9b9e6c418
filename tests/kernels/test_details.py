"""Points, turned boxes, masks and class maps, against NumPy and OpenCV."""

import numpy as np
import pytest

from pipeline.core.heads import BoxCoding, BoxHead, Choice, Columns, Points, Positions, Selection
from pipeline.core.pictures import RGB, InputFormat, Layout, Placement, Plane, Size
from pipeline.kernels import launches, masks_cpu
from pipeline.kernels.tables import plan_decoding
from pipeline.models.readers import choose_classes
from pipeline.models.reference import decode_boxes, in_picture, points_of
from tests.helpers.kernel_runners import runner_for, table_for

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*Grid size", "ignore:invalid value", "ignore:Host array"
)

SIZE, ROWS = Size(96, 96), 12


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "detail", [{"angle": Columns("o", 5)}, {"points": Points(Columns("o", 5), 2, has_scores=True)}]
)
def test_points_and_turned_boxes(target, detail):
    values = np.float32(np.random.default_rng(3).uniform(20, 60, (2, ROWS, 11)))
    values[..., 4] /= 60
    head = BoxHead(ROWS, 1, Columns("o"), Columns("o", 4), BoxCoding.CENTRE, **detail)
    selection = Selection(iou=0.45)
    layout = Layout((Plane(0, 1, 1, 1, 1),) * 3, RGB, Size(192, 48), 1)
    decoding = plan_decoding(head, {"o": (ROWS, 11)}, SIZE, selection)
    table = table_for([layout] * 2, InputFormat(), SIZE)
    rows, counts = runner_for(target).find_boxes({"o": values}, decoding, table, ROWS)
    for own, count, output in zip(rows, counts, values, strict=True):
        expected = decode_boxes(head, {"o": output}, SIZE, selection)
        assert 1 < count == len(expected) < ROWS
        boxes = in_picture(expected, Placement(0, 0, *SIZE), layout.size)
        points = points_of(head, {"o": output}, expected, SIZE) * (2, 0.5, 1)
        np.testing.assert_allclose(
            own[:count], np.hstack([boxes[:, :6], points.reshape(count, -1)]), atol=0.01
        )


@pytest.mark.parametrize("choice", Choice)
@pytest.mark.parametrize("are_classes_last", [False, True])
def test_cuda_chooses_the_classes_that_numpy_does(choice, are_classes_last):
    depth = 1 if choice in (Choice.ABOVE_HALF, Choice.STATED) else 3
    values = np.float32(np.random.default_rng(4).uniform(0, 3, (2, 5 * depth)))
    values[1, -1] = np.nan
    positions = Positions("o", (5,), depth, are_classes_last, choice)
    ids, scores = np.zeros((2, 5), np.int16), np.zeros((2, 5), np.float32)
    launches.choose(runner_for("cuda").launch, values.ravel(), positions, ids, scores, 2)
    expected = choose_classes(positions, values)
    np.testing.assert_array_equal(ids, expected["ids"])
    np.testing.assert_allclose(scores[0], expected["scores"][0], rtol=1e-5)


def test_cuda_makes_the_patches_that_the_cpu_does():
    random = np.random.default_rng(5)
    prototypes, rows = (np.float32(random.normal(size=s)) for s in ((2, 4, 20, 20), (2, 3, 10)))
    windows = np.int32([[0, 2, 3, 1, 15, 12, 0], [1, 0, 0, 17, 2, 3, 180]])
    found, expected = np.zeros((2, 186), np.float32)
    launches.mask_patches(runner_for("cuda").launch, prototypes, rows, windows, found)
    masks_cpu.fill_patches(prototypes, rows, windows, expected)
    assert expected.all()
    np.testing.assert_allclose(found, expected, atol=1e-5)
