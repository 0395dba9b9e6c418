"""The real OWL-ViT, against `transformers` and on public data."""

import json

import cv2
import numpy as np
import pytest

from pipeline import InputError, Predictor
from pipeline.models import graphs, owlvit
from pipeline.models.probe import probe_inputs
from tests.helpers import media
from tests.helpers.command import pipeline
from tests.helpers.needs import DATA, need, need_download

pytestmark = pytest.mark.timeout(600)
CARS = DATA / "clips/car-detection.mp4"


@pytest.fixture(autouse=True)
def _download():
    need_download(owlvit)


@pytest.mark.slow
def test_tokens_scores_and_boxes_are_those_of_transformers():
    """Its figures are from version 5.27, for the same input and "a photo of a NAME"."""
    for phrase, tokens in {
        "Red  CAR": [320, 736, 1615],
        "dog's bowl 42": [320, 1929, 568, 3814, 275, 273],
        "café 猫": [320, 15304, 163, 234, 360],
        "an e-scooter": [550, 324, 268, 14199, 652],
    }.items():
        assert owlvit.tokens_of(phrase) == [49406, 320, 1125, 539, *tokens, 49407]
    model = owlvit.load(["person", "cat", "cup"])
    outputs = graphs.Session(model.graph).run(probe_inputs(1, model.input_size(None), model.takes))
    scores = 1 / (1 + np.exp(-outputs["vectors"][0] @ model.vocabulary.vectors[:3].T))
    assert scores.argmax(0).tolist() == [292, 258, 450]
    np.testing.assert_allclose(scores.max(0), [0.48638, 0.71618, 0.30018], atol=5e-4)
    boxes = [
        [0.23145, 0.4608, 0.27738, 0.6858],
        [0.68991, 0.27599, 0.31287, 0.41047],
        [0.78082, 0.71061, 0.16248, 0.32975],
    ]
    np.testing.assert_allclose(outputs["pred_boxes"][0, [292, 258, 450]], boxes, atol=5e-4)


def test_a_phrase_that_the_model_would_cut_is_refused():
    with pytest.raises(InputError, match="too long"):
        Predictor(find="a man in a red coat who is walking a small dog in the rain")


@pytest.mark.slow
def test_its_average_precision(device):
    need("data", CARS.exists(), f"there is no {CARS}")
    truth = DATA / "coco/instances.json"
    phrases = ",".join(one["name"] for one in json.loads(truth.read_text())["categories"])
    flags = ("-a", truth, "--find", phrases, "--device", device, "--json", "-")
    assert json.loads(pipeline("eval", DATA / "coco/images", *flags).stdout)["AP"] >= 0.35


@pytest.mark.slow
def test_words_and_a_picture_put_the_right_car_first(device, tmp_path):
    need("data", CARS.exists(), f"there is no {CARS}")
    pictures = {round(time, 2): rgb for time, rgb in media.read_video(CARS)}

    def best(query, *flags):
        run = pipeline("search", query, CARS, "--jsonl", "-", "--device", device, *flags)
        moments = list(map(json.loads, run.stdout.splitlines()))[::-1]
        return {one["label"]: crop(one["time"], one["box"]) for one in moments}

    def crop(time, box):
        x1, y1, x2, y2 = map(round, box)
        return pictures[time][y1:y2, x1:x2]

    def redness(rgb):
        return np.mean(rgb[..., 0] > 1.5 * rgb[..., 1])

    assert redness(best("red car")["red car"]) > 0.3
    white = best("white car")["white car"]
    assert redness(white) < 0.05 and np.mean(white.min(axis=2) > 170) > 0.3
    cv2.imwrite(str(example := tmp_path / "mine.png"), crop(16.64, [320, 100, 510, 380])[..., ::-1])
    assert redness(best(example, "--start", 5, "--end", 19)["mine"]) > 0.3
