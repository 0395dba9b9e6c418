import contextlib
import pickle
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import InputError
from pipeline.config.loading import load_settings
from pipeline.config.options import OPTIONS
from pipeline.config.settings import Settings
from pipeline.config.shared import SHARED_OPTIONS
from tests.helpers.needs import ROOT


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **arguments):
        (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
        return load_settings(str(tmp_path / "c.yaml"), arguments)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_argument_overrides_the_file(load, encoding):
    text = "sources: 007\r\nconf: 1e-2\r\niou: 0.7\r\n"
    text += "classes: [Käse, 3]\r\nkeep_frames: yes\r\nbatch:\r\n"
    assert load(text, encoding, iou=0.5, conf=None) == Settings(
        sources=("007",), conf=0.01, iou=0.5, classes=("Käse", "3"), keep_frames=True
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("iou: 0.5\ncnof: 0.5", r"c\.yaml:2: .*'cnof'.*Did you mean 'conf'"),
        ("max-frames: 5", r"c\.yaml:1: .*Did you mean 'max_frames'"),
        ("\n\nprecision: fp61", r"c\.yaml:3: .*'fp61'.*Did you mean 'fp16'"),
        ("device: cdua", r"c\.yaml:1: .*Did you mean 'cuda'"),
        ("device: gpu", r"c\.yaml:1: .*'gpu' is not a valid device.*cuda"),
        ("conf: 25", r"c\.yaml:1: .*from 0 to 1"),
        ("conf: 0,5", r"c\.yaml:1: '0,5'.*a number"),
        ("conf: .nan", r"c\.yaml:1: .*from 0 to 1"),
        ("conf: nan", r"c\.yaml:1: .*from 0 to 1"),
        ("every: 1.5", r"c\.yaml:1: .*whole number from 1"),
        ("conf: 0.5\nconf: 0.6", r"c\.yaml:2: 'conf' is set twice"),
        ("conf: 0.5\n\tiou: 0.6", r"c\.yaml:2: not valid YAML"),
        ("- conf", r"c\.yaml:1: expected lines"),
        ("sources: &a [*a]", r"c\.yaml:1: .*itself"),
        ("", "empty"),
        ("# nothing", "no settings"),
    ],
)
def test_a_mistake_names_its_place_and_the_nearest_valid_choice(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_a_camera_adds_to_the_top_levels_mappings_and_polygons_and_replaces_the_rest():
    left, right = ((0, 0), (0.5, 0), (0, 1)), ((1, 0), (0.5, 0), (1, 1))
    top = {"conf": 0.5, "classes": "car", "motion": True, "tile": 640, "ignore": [left]}
    own = {"url": "a.mp4", "conf": {"car": 0.2}, "classes": [], "motion": False, "ignore": [right]}
    cameras = {"door": own | {"zones": {"b": right}}}
    settings = load_settings(None, top | {"zones": {"a": left}, "cameras": cameras})
    settings = pickle.loads(pickle.dumps(settings))
    door = settings.for_camera(settings.cameras["door"])
    assert (door.classes, door.motion, door.tile) == ((), False, 640)
    assert door.conf == {"default": 0.5, "car": 0.2}
    assert (door.ignore, list(door.zones)) == ((left, right), ["a", "b"])


@pytest.mark.parametrize("name", SHARED_OPTIONS)
def test_the_type_of_a_shared_setting_lets_a_camera_leave_it_unstated(name):
    assert msgspec.convert(None, SHARED_OPTIONS[name].annotation) is None


def test_python_values_are_taken_as_they_come():
    given = {
        "sources": (p for p in [Path("a.mp4")]),
        "conf": np.float64(0.5),
        "classes": np.array([1]),
    }
    assert load_settings(None, given) == Settings(sources=("a.mp4",), conf=0.5, classes=(1,))
    with pytest.raises(InputError, match="Did you mean 'every'"):
        load_settings(None, {"evry": 2})


@given(st.sampled_from(sorted(OPTIONS)), st.text("01.-ae[]{},:'\"&*!#\n ~", max_size=12))
def test_any_text_loads_or_is_refused_in_words(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_text(f"{key}: {value}")
    with contextlib.suppress(InputError):
        assert isinstance(load_settings(str(path), {}), Settings)


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_the_examples_load(path, monkeypatch):
    monkeypatch.setenv("CAMERA_PASSWORD", "secret")
    monkeypatch.setenv("HOOK_TOKEN", "secret")
    settings = load_settings(str(path), {})
    assert settings.sources or settings.cameras


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (r'jsonl: "out\results.jsonl"', "Put / between"),
        (r"output: C:\out\a.mp4", "Put / between"),
        (r"sources: [a.mp4, videos\new.mp4]", "Put / between"),
        ("conf: 0.5\t", "Replace each tab"),
    ],
)
def test_what_is_typed_on_windows_gets_its_own_advice(tmp_path, line, message):
    (tmp_path / "a.yaml").write_text(line)
    with pytest.raises(InputError, match=f"a.yaml:1: .*{message}"):
        load_settings(str(tmp_path / "a.yaml"), {})


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("conf", ".3", 0.3),
        ("iou", "+.5", 0.5),
        ("quality", "08", 8),
        ("start", ".5m", 30),
        ("max_fps", "5.", 5),
        ("record_size", ".5GB", 500_000_000),
        ("region", [[".1", "0"], [".5", "1."]], ((0.1, 0), (0.5, 1))),
        ("jsonl", ".3", ".3"),
    ],
)
def test_numbers_as_people_type_them(name, typed, value):
    assert getattr(load_settings(None, {name: typed}), name) == value
