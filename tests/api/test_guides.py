"""Each guide, block by block, on public footage with real models."""

import json
import re
import shlex
import subprocess
import sys

import cv2
import numpy as np
import pytest

from pipeline.models import owlvit
from tests.analytics.test_secondary import READER
from tests.helpers import media
from tests.helpers.command import pipeline
from tests.helpers.needs import ROOT, need, need_download, need_program

GUIDES = ROOT / "docs/guides"
# What has to be among all that a guide's examples print.
PRINTED = {
    "count-people": r"2026-01-31 09:00.* door +person +[1-9]",
    "count-traffic": r"(?s)junction.mp4 +east +west +person +[1-9].*Wrote vehicles.csv",
    "hide-faces": r"(?s)Hid [1-9]\d* tracks.*Wrote anonymous.mp4",
    "make-it-faster": r"(?s)Analysed 1 of 1 file.*Wrote boxes.mp4",
    "own-code": r"2 \[ ?\d+\.",
    "own-model": r"(?s)yolox.*person.*NMS.*Agreement.*Picked [1-9]",
    "read-plates": r"s: {plate}",
    "search-footage": r"(?s)0\.[3-9]\d  red car  cars.mp4.*detections: red car",
}


@pytest.fixture
def folder(data, tmp_path):
    """Models that would be downloaded lie here under their names, and so come first."""
    for name, model in {
        "yolox-nano": "yolox_nano",
        "model.onnx": "yolox_nano",
        "yunet": "yunet_n_dynamic",
        "plates.onnx": "hyperlpr_plate_320",
    }.items():
        (tmp_path / name).symlink_to(data / f"models/{model}.onnx")
    (tmp_path / "reader.onnx").symlink_to(READER)
    for name, clip, start, seconds in (
        ("lobby.mp4", "vtest.avi", 0, 6),
        ("junction.mp4", "vtest.avi", 11, 8),
        ("archive/lobby.mp4", "vtest.avi", 0, 2),
        ("street.mp4", "faces.mp4", 3, 0.5),
        ("footage/cars.mp4", "car-detection.mp4", 16.2, 1),
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        part = ["-ss", str(start), "-t", str(seconds), "-preset", "ultrafast", tmp_path / name]
        subprocess.run(
            [need_program("ffmpeg"), "-v", "error", "-i", data / "clips" / clip, *part], check=True
        )
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("guide", sorted(path.stem for path in GUIDES.iterdir()))
def test_its_examples_do_what_it_says(guide, folder, data):
    expected, printed = PRINTED[guide], ""
    if guide == "search-footage":
        need_download(owlvit)
    if guide == "read-plates":
        need("data", READER.is_file(), f"{READER} is missing (set PIPELINE_READER)")
        car = json.loads((data / "plates/plates.json").read_text())[0]
        rgb = cv2.imread(str(data / "plates" / car["file"]), cv2.IMREAD_COLOR_RGB)
        rgb = rgb[: len(rgb) // 2 * 2, : rgb.shape[1] // 2 * 2]
        media.write_video(folder / "traffic.mp4", [np.roll(rgb, 2 * i, axis=1) for i in range(8)])
        expected = expected.format(plate=".?".join(car["text"]))
    for language, text in re.findall(
        r"```(\w*)\n(.*?)```", (GUIDES / f"{guide}.md").read_text(), re.DOTALL
    ):
        if name := re.match(r"# (\S+)\n", text):
            (folder / name[1]).write_text(text)
        elif language == "python":
            printed += subprocess.check_output([sys.executable, "-c", text], cwd=folder, text=True)
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                run = pipeline(*shlex.split(line)[1:], cwd=folder)
                assert run.returncode == 0, run.stderr
                printed += run.stdout + run.stderr
    assert re.search(expected, printed), printed
