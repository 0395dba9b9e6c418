"""Programs keep working, and stored files keep opening. See stored/README.md."""

import json
import os
import shutil

import pytest

from pipeline import Pipeline
from pipeline.config.cameras import check_camera
from pipeline.site.store.edits import SavedEdits
from tests.helpers import media
from tests.helpers.command import pipeline
from tests.helpers.interface import interface
from tests.helpers.needs import ROOT

STORED = ROOT / "tests/stored"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def fields(value, path=""):
    """Each field with the type of its value."""
    if isinstance(value, dict):
        return {field for key, item in value.items() for field in fields(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {f"{path}[]"} | {field for item in value for field in fields(item, f"{path}[]")}
    return {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


def assert_keeps_its_fields(name, now):
    assert fields(json.loads((STORED / name).read_text())) <= fields(json.loads(now))


def test_the_interface_is_the_pinned_one():
    assert interface() == (STORED / "interface.txt").read_text().splitlines()


def test_a_stored_config_gives_the_stored_results(folder):
    Pipeline(config="config.yaml").run()
    stored, now = (media.read_lines(place / "results.jsonl") for place in (STORED, folder))
    assert fields(stored) <= fields(now)
    for then, line in zip(stored, now, strict=True):
        [old], [new] = then["detections"], line["detections"]
        assert (new["box"], new["label"]) == (pytest.approx(old["box"], abs=1), old["label"])
    for name in ("results.csv", "results.txt"):
        old, new = ((place / name).read_text().split("\n")[0] for place in (STORED, folder))
        assert new.startswith(old[: None if name.endswith("csv") else 4])
    assert_keeps_its_fields("report.json", (folder / "report.json").read_text())


def test_a_stored_calibration_table_runs(folder):
    with Pipeline("clip.mp4", "model.onnx", device="cpu", calibration="calibration.json") as video:
        for frame in video:
            media.assert_shows_scene(frame, frame.index)
    assert (video.stats()["precision"], frame.index) == ("int8", 19)


def test_a_stored_batch_is_still_finished(folder):
    os.utime("clip.mp4", (1e9, 1e9))  # which git does not keep
    run = pipeline("batch", "-c", "config.yaml", "--out", "batch", "--report", "-")
    assert (run.returncode, json.loads(run.stdout)["skipped"]) == (0, 1)
    assert_keeps_its_fields("batch-report.json", run.stdout)


def test_a_profile_keeps_its_fields(folder):
    run = pipeline("profile", "-c", "config.yaml", "--seconds", 0.2, "--batches", 1, "--json", "-")
    assert_keeps_its_fields("profile.json", run.stdout)


def test_a_stored_config_of_0_2_gives_results_with_the_stored_fields(folder):
    Pipeline(config="config-0.2.yaml").run()
    stored, now = (media.read_lines(place / "results-0.2.jsonl") for place in (STORED, folder))
    assert fields(stored) <= fields(now)
    entries = [[line["counts"]["top"]["entered"] for line in lines] for lines in (now, stored)]
    assert entries[0] == entries[1]


def test_stored_results_of_0_2_are_drawn_and_a_stored_plan_is_followed(folder):
    drawn = pipeline(
        "render", "clip.mp4", "results-0.2.jsonl", "-c", "config-0.2.yaml", "-o", "a.mp4"
    )
    hidden = pipeline("redact", "clip.mp4", "--plan", "plan.jsonl", "--fill", "-o", "b.mp4")
    assert (drawn.returncode, hidden.returncode, len(media.times_of("a.mp4"))) == (0, 0, 20)
    assert max(picture.max() for _, picture in media.read_video("b.mp4")) < 30


@pytest.mark.parametrize(
    "stored", [("recordings-0.2/door", "recordings-0.2/all.jsonl"), ("recordings-0.3/door",)]
)
def test_stored_recordings_are_joined_and_drawn(folder, stored):
    run = pipeline("render", *stored, "-o", "a.mp4", "--draw", "boxes", "--colours", "white")
    assert not run.returncode and "Warning" not in run.stderr, run.stderr
    frames = media.read_video("a.mp4")
    assert len(frames) == sum(
        len(media.times_of(path)) for path in (folder / stored[0]).glob("*.mkv")
    )
    assert all(picture.min(axis=2).max() > 150 for _, picture in frames[5:15])


def test_stored_logins_give_their_camera(folder):
    _, logins = SavedEdits("store-1.db").load()
    assert check_camera("gate", logins["gate"], "The store").user == "viewer"
