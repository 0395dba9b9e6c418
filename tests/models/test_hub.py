"""Repositories and folders from Hugging Face: their labels, their preprocessing, their export."""

import json
import shlex

import cv2
import numpy as np
import pytest
from PIL import Image

from pipeline import InputError, Pipeline
from pipeline.core.pictures import Size
from pipeline.models import fetch
from pipeline.models.probe import probe_photographs
from tests.helpers import layouts, toy_model
from tests.helpers.toy_model import load, save

HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
IMAGENET = dict(zip(HALVES, layouts.IMAGENET, strict=True))
CROP = {"do_center_crop": True, "crop_size": 224}
TIMM = {"input_size": [3, 224, 224], "mean": layouts.IMAGENET[0], "std": layouts.IMAGENET[1]}


def folder_with(folder, graph=None, file="model.onnx", **configs):
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    save(graph or onnx_of_nothing(), folder / file)
    for name, content in configs.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def onnx_of_nothing():
    """It gives back its input."""
    return layouts.small_model([("Identity", ["x"], "y", {})], ["n", 3, "height", "width"], {})


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in, in which a repository is the folder OWNER/NAME/REVISION."""
    root = tmp_path / "hub"

    def listing(repository, revision, _):
        folder = root / repository / (revision or "main")
        return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]

    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(fetch, "hub_listing", listing)
    monkeypatch.setattr(
        fetch, "hub_file", lambda repo, file, rev: root / repo / (rev or "main") / file
    )
    return root


@pytest.mark.parametrize(
    "reference", ["org/repo@v1", "hf://org/repo@v1", "hf://org/repo@v1/onnx/model.onnx", "{}"]
)
def test_a_repository_or_a_folder_runs_by_its_name(hub, reference):
    graph = toy_model.build()
    del graph.metadata_props[:]
    labels = {"id2label": {"1": "b", "0": "a", "2": "c"}}
    folder = folder_with(hub / "org/repo/v1", graph, "onnx/model.onnx", config=labels)
    (folder / "onnx/model_int8.onnx").write_text("not this one")
    assert load(reference.format(folder)).labels == ("a", "b", "c")


@pytest.mark.parametrize(
    ("configs", "resized", "method", "corner", "numbers"),
    [
        ({"preprocessor_config": {"size": 224, **HALVES}}, (224, 224), 2, (0, 0), HALVES),
        (
            {
                "preprocessor_config": IMAGENET
                | {"size": {"shortest_edge": 256}, "resample": 3, "do_center_crop": True}
                | {"crop_size": {"height": 224, "width": 224}}
            },
            *((455, 256), 3, (116, 16), IMAGENET),
        ),
        (
            {
                "preprocessor_config": {"size": {"shortest_edge": 800, "longest_edge": 1333}}
                | IMAGENET
            },
            *((1333, 750), 2, (0, 0), IMAGENET),
        ),
        (
            {
                "config": {"architecture": "resnet18", "crop_pct": 0.95, "interpolation": "bicubic"}
                | TIMM
            },
            *((417, 235), 3, (96, 6), IMAGENET),
        ),
        *(
            ({"preprocessor_config": HALVES | stated}, resized, 2, corner, HALVES)
            for stated, resized, corner in (
                ({"size": [256, 256], **CROP}, (256, 256), (16, 16)),
                (
                    {"size": {"shortest_edge": 224}, "image_processor_type": "Levit", **CROP},
                    *((455, 256), (116, 16)),
                ),
                (
                    {"size": 518, "keep_aspect_ratio": True, "ensure_multiple_of": 14},
                    *((924, 518), (0, 0)),
                ),
            )
        ),
    ],
    ids=["vit", "dinov2", "detr", "timm", "deit", "levit", "depth-anything"],
)
def test_the_model_gets_what_its_library_would_give_it(
    device, tmp_path, configs, resized, method, corner, numbers
):
    """The sizes and corners are those of transformers and timm for a picture of 1280×720."""
    rgb = np.tile(probe_photographs(1)[0], (2, 2, 1))
    cv2.imwrite(tmp_path / "a.png", rgb[..., ::-1])
    model = folder_with(tmp_path / "model", **configs)
    [frame] = Pipeline(tmp_path / "a.png", model, family="raw", device=device, batch=1)
    found = frame.tensors["y"].transpose(1, 2, 0) * numbers["image_std"] + numbers["image_mean"]
    assert Size(*found.shape[1::-1]) == (resized if corner == (0, 0) else (224, 224))
    expected = np.array(Image.fromarray(rgb).resize(resized, method))[corner[1] :, corner[0] :]
    assert np.abs(found * 255 - expected[: len(found), : found.shape[1]]).mean() < 0.5


def test_what_a_processor_does_unasked(tmp_path):
    def takes(**stated):
        return load(folder_with(tmp_path, preprocessor_config=stated), family="raw").takes

    assert takes(feature_extractor_type="MobileViTFeatureExtractor", size=256).channels == "bgr"
    yolo = takes(size={"longest_edge": 640}, do_normalize=False, do_pad=True)
    assert (yolo.fit, yolo.resize) == ("letterbox", "linear")
    with pytest.raises(InputError, match="needs image_mean and image_std"):
        takes(image_processor_type="ViTImageProcessor", size=224)


def test_a_config_beside_another_library_s_export_is_not_its_own(tmp_path):
    folder_with(tmp_path, toy_model.build(), preprocessor_config={"size": 224, **HALVES})
    assert load(tmp_path / "model.onnx").takes.channels == "bgr"


def last_command(reference):
    with pytest.raises(InputError) as refusal:
        load(reference)
    return shlex.split(str(refusal.value).splitlines()[-1])


def test_a_repository_without_onnx_gets_its_export_command(hub):
    (folder := hub / "org/vit/main").mkdir(parents=True)
    (folder / "config.json").write_text("{}")
    (folder / "model.safetensors").touch()
    expected = ["exporter/bin/optimum-cli", "export", "onnx", "--model", "org/vit", "vit-onnx"]
    for reference in ("org/vit", "hf://org/vit", "hf://org/vit/model.safetensors"):
        assert last_command(reference) == expected


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (
            {"model_type": "vit", "architectures": ["ViTForImageClassification"]},
            ["exporter/bin/optimum-cli", "--task", "image-classification"],
        ),
        ({"architecture": "resnet18"}, ["exporter/bin/python"]),
    ],
)
def test_so_does_a_folder_whatever_its_name(tmp_path, config, words):
    (folder := tmp_path / "my model; $(true)").mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").touch()
    for reference in (folder, folder / "model.safetensors"):
        assert {str(folder), *words} <= set(last_command(reference))


def test_bad_folders_are_refused_with_the_cause(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="has no ONNX file"):
        load(tmp_path)
    folder_with(folder_with(tmp_path, file="a.onnx"), file="b.onnx")
    with pytest.raises(InputError, match=r"several ONNX files: a\.onnx, b\.onnx"):
        load(tmp_path)
    (folder_with(tmp_path) / "config.json").write_text("{")
    with pytest.raises(InputError, match=r"Cannot read .*config\.json"):
        load(tmp_path)
    monkeypatch.setattr(fetch, "hub_listing", lambda *_: pytest.fail("The hub was asked."))
    with pytest.raises(InputError, match="No such file"):
        load("modles/best.onnx")
