"""`pipeline compare`, on models whose differences are known."""

import json

import numpy as np
import pytest

from pipeline import Pipeline
from pipeline.config.settings import Settings
from pipeline.sources.file.video import VideoFile
from pipeline.tools.compare.comparison import Comparison
from tests.helpers import layouts, media, toy_model
from tests.helpers.browser import chromium
from tests.helpers.command import pipeline
from tests.helpers.toy_model import blind_to_green, save


@pytest.fixture(autouse=True)
def _brief_timing(monkeypatch):
    monkeypatch.setattr("pipeline.tools.compare.comparison._TIMED_S", 0.05)


def compared(source, *models, **settings):
    each = [Settings(sources=(str(source),), model=str(m), **settings) for m in models]
    comparison = Comparison(each, ["a", "b"])
    comparison.time_models()
    comparison.run(lambda _: None)
    return comparison


def counts(summary):
    return {name: tuple(row.values()) for name, row in summary["classes"].items()}


def test_agreement_by_class_from_one_decoding(device, toy, clip, tmp_path, monkeypatch):
    readings, read = [], VideoFile.pictures
    monkeypatch.setattr(VideoFile, "pictures", lambda *a, **k: readings.append(1) or read(*a, **k))
    other = blind_to_green(tmp_path / "b.onnx", ["RED", "green", "blue"])
    comparison = compared(clip, toy, other, device=device, batch=4)
    summary = comparison.summary()
    assert counts(summary) == {"red": (7, 0, 0, 1), "green": (0, 7, 0, 0), "blue": (6, 0, 0, 1)}
    assert summary["all"]["agreement"] == round(26 / 33, 4) and summary["frames"] == 20
    assert all(model["fps"] > 0 for model in summary["models"]) and len(readings) == 1
    assert comparison.footage.streams.statistics[clip.name].entered == 20
    assert [example.frame.index % 3 for example in comparison.examples] == [1]


def test_classes_are_matched_by_name(toy, clip, tmp_path):
    other = blind_to_green(tmp_path / "b.onnx", ["blue", "pink", "red"])
    summary = compared(clip, toy, other).summary()
    assert counts(summary) == {"red": (0, 7, 6, 0), "blue": (0, 6, 7, 0)}
    assert [model["own_classes"] for model in summary["models"]] == [["green"], ["pink"]]


def test_ignored_areas_hide_the_boxes_of_both(toy, clip):
    top_row = (((0, 0), (1, 0), (1, 0.16), (0, 0.16)),)
    total = compared(clip, toy, toy, ignore=top_row).summary()["all"]
    assert total == {"both": 12, "only_first": 0, "only_second": 0, "agreement": 1}


@pytest.mark.slow
def test_each_real_model_finds_what_it_finds_alone(device, data, yolox):
    clip, models = data / "clips/vtest.avi", (yolox, data / "models/yolo11n.onnx")
    settings = {"device": device, "max_frames": 40, "classes": ("person",)}
    total = compared(clip, *models, **settings).summary()["all"]
    alone = [sum(len(frame.detections) for frame in Pipeline(clip, m, **settings)) for m in models]
    assert [total["both"] + total[side] for side in ("only_first", "only_second")] == alone
    assert 0.6 < total["agreement"] < 1


@pytest.mark.parametrize("kind", ["frames", "pixels"])
def test_classifiers_and_class_maps(clip, tmp_path, kind):
    """The second model takes green for blue."""
    models = []
    for name, mix in (("a", np.eye(3)), ("b", np.eye(3)[[0, 2, 1]])):
        nodes = [("Conv", ["x", "w"], "copy", {})]
        if kind == "frames":
            nodes += [("GlobalMaxPool", ["copy"], "peak", {}), ("Flatten", ["peak"], "logits", {})]
        nodes.append(("Softmax", [nodes[-1][2]], "y", {"axis": 1}))
        graph = layouts.small_model(
            nodes, [1, 3, 192, 256], {"w": np.float32(mix)[..., None, None]}
        )
        models.append(save(graph, tmp_path / f"{name}.onnx"))
    plain = {"input_fit": "stretch", "input_mean": (-0.2, 0, 0), "input_std": (1, 1, 1)}
    summary = compared(clip, *models, labels=toy_model.NAMES, **plain).summary()
    each = 1 if kind == "frames" else media.CELL**2
    assert summary["unit"] == kind and counts(summary)["red"][1:] == (0, 0, 1)
    assert counts(summary)["green"] == pytest.approx((0, 7 * each, 6 * each, 0), rel=0.15)


@pytest.mark.slow
def test_the_tables_and_the_page(toy, clip, tmp_path):
    names = ["red", "<img src=x onerror=alert(1)>", "blue"]
    (tmp_path / "names.txt").write_text("\n".join(names))
    other, page = blind_to_green(tmp_path / "<b>.onnx"), tmp_path / "a.html"
    flags = ["--labels", tmp_path / "names.txt", "--html", page, "--json", tmp_path / "a.json"]
    run = pipeline("compare", clip, "-m", toy, "-m", other, *flags)
    assert run.returncode == 0, run.stderr
    assert ["(all)", "13", "7", "0", "78.8%"] in map(str.split, run.stdout.splitlines())
    assert json.loads((tmp_path / "a.json").read_text())["classes"][names[1]]["only_first"] == 7
    with chromium(tmp_path) as browser:
        browser.visit(page.as_uri(), as_phone=True)
        assert browser.text("h1") == "toy.onnx and <b>.onnx"
        assert f"Only A: 1 {names[1]}" in browser.text("figure")
        box = browser.ask("['x', 'y'].map(k => +document.querySelector('rect').getAttribute(k))")
        index = int(browser.text("figure small").split()[-1])
        assert box == pytest.approx(media.box_in(index)[:2], abs=1)
        assert browser.ask("document.documentElement.scrollWidth") <= 390
        assert not browser.problems


@pytest.mark.slow
def test_two_precisions(device, toy, clip):
    flags = "--precision", "fp32,fp16", "--device", device, "--json", "-"
    summary = json.loads(pipeline("compare", clip, "-m", toy, *flags).stdout)
    assert [model["precision"] for model in summary["models"]] == ["fp32", "fp16"]
    assert summary["all"] == {"both": 20, "only_first": 0, "only_second": 0, "agreement": 1}


@pytest.mark.slow
def test_what_cannot_be_compared_is_refused(toy, clip, tmp_path):
    depth = save(layouts.red_is_near(), tmp_path / "depth.onnx")
    strange = blind_to_green(tmp_path / "b.onnx", "xyz")
    numbered, renumbered, turned = (
        blind_to_green(tmp_path / f"{n}.onnx", names)
        for n, names in enumerate(["012", "015", toy_model.NAMES[::-1]])
    )
    (tmp_path / "tiles.yaml").write_text("tile: 128")
    for arguments, cause in (
        ([clip, "-m", toy], "Give two models"),
        ([clip, "-m", toy, "-m", depth], "two detectors"),
        ([clip, "-m", toy, "-m", strange], "no class name in common"),
        ([clip, "-m", numbered, "-m", renumbered], "with numbers for names"),
        ([clip, "-m", toy, "-m", turned, "--classes", 0], "Give classes by name"),
        ([clip, "-m", toy, "-m", toy, "-c", tmp_path / "tiles.yaml"], "Leave out tile"),
        ([clip, "-m", toy, "-m", toy, "--html", clip], "is also the input"),
    ):
        run = pipeline("compare", *arguments)
        assert run.returncode == 2 and cause in run.stderr, run.stderr
