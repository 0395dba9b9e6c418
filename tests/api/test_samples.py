import subprocess
import sys

import cv2

from tests.helpers import media
from tests.helpers.needs import ROOT


def run_sample(name, *arguments, folder):
    command = [sys.executable, ROOT / "samples" / name, *arguments]
    return subprocess.check_output(command, cwd=folder, text=True).splitlines()


def test_print_detections(toy, clip, tmp_path):
    lines = run_sample("print_detections.py", clip, toy, folder=tmp_path)
    assert lines[:2] == [" 0.00 s: red", " 0.10 s: green"]


def test_save_crops(toy, clip, tmp_path):
    [path] = run_sample("save_crops.py", clip, toy, folder=tmp_path)
    blue, green, red = cv2.imread(str(tmp_path / path)).mean((0, 1))
    assert red > 230 and max(blue, green) < 25


def test_make_clip_makes_the_sample_clip(tmp_path):
    run_sample("make_clip.py", "clip.mp4", folder=tmp_path)
    made, kept = (media.read_video(folder / "clip.mp4") for folder in (tmp_path, ROOT / "samples"))
    assert len(made) == len(kept)
    assert all(cv2.PSNR(a, b) > 35 for (_, a), (_, b) in zip(made[::20], kept[::20], strict=True))
