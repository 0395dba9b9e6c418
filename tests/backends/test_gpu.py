"""What only a real GPU shows."""

import logging
import os
from importlib.util import find_spec

import pytest

from pipeline import Pipeline
from tests.helpers import media
from tests.helpers.needs import need_gpu


@pytest.fixture
def gpu():
    need_gpu()
    from pipeline.gpu.device import Gpu

    gpu = Gpu(0)
    yield gpu
    gpu.close()


def test_pycuda_is_used_where_it_is_installed(gpu):
    usual = "pycuda" if find_spec("pycuda") else "cuda-bindings"
    assert gpu.driver.name == (os.environ.get("PIPELINE_CUDA") or usual)


def test_many_nvdec_streams_keep_their_frames_apart_in_cuda_graphs(gpu, toy, tmp_path, caplog):
    scenes = [range(first, first + 150) for first in range(12)]
    clips = [media.write_video(tmp_path / f"{s[0]}.mp4", map(media.scene, s)) for s in scenes]
    with caplog.at_level(logging.INFO, "pipeline"), Pipeline(clips, toy, device="cuda") as video:
        for frame in video:
            media.assert_shows_scene(frame, int(frame.stream.removesuffix(".mp4")) + frame.index)
    assert {(s["delivered"], s["decoder"]) for s in video.stats()["streams"]} == {(150, "nvdec")}
    assert "Running with" in caplog.text and "cannot be a CUDA graph" not in caplog.text


def test_busy_cameras_are_right_with_an_engine_for_full_batches(
    gpu, toy, clip, caplog, monkeypatch
):
    monkeypatch.setattr("pipeline.backends.tensorrt.backend._BUSY", 0)
    cameras = {f"camera{number}": clip for number in range(6)}
    for _ in ("built", "from the cache"):
        caplog.clear()
        with caplog.at_level(logging.INFO, "pipeline"):
            frames = list(
                Pipeline(model=toy, cameras=cameras, realtime=True, batch=4, device="cuda")
            )
        assert "batches of 4 have an engine of their own" in caplog.text
        assert {frame.stream for frame in frames} == set(cameras)
        for frame in frames:
            media.assert_shows_scene(frame, frame.index)
