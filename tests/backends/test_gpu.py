"""What only a real GPU shows."""

import hashlib
import json
import logging
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from itertools import cycle

import numpy as np
import pytest

from benchmarks.clips import looped
from pipeline import Pipeline
from pipeline.gpu.context import primary_context
from tests.helpers import media
from tests.helpers.command import pipeline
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
        with caplog.at_level(logging.DEBUG, "pipeline"):
            frames = list(
                Pipeline(model=toy, cameras=cameras, realtime=True, batch=4, device="cuda")
            )
        assert "full batches of 4 use a second, faster engine" in caplog.text
        assert {frame.stream for frame in frames} == set(cameras)
        for frame in frames:
            media.assert_shows_scene(frame, frame.index)


def test_what_a_command_loads_ahead_changes_no_result(gpu, toy, tmp_path):
    """The second run finds the engine that was guessed. The others guess wrongly."""
    large = media.write_video(tmp_path / "a.mp4", map(media.scene, range(600)))
    turned = (media.scene(index).swapaxes(0, 1) for index in range(300))
    other = media.write_video(tmp_path / "b.mp4", turned, "libx265")
    model, results = shutil.copy(toy, tmp_path / "own.onnx"), []
    for flags in ((large,), (large,), (other, large, "--batch", 5), (large, "--precision", "fp32")):
        run = pipeline("run", *flags, "-m", model, "--device", "cuda", "--jsonl", "-")
        assert not run.returncode and "Warning" not in run.stderr, run.stderr
        lines = (json.loads(line) for line in run.stdout.splitlines())
        results.append([line["detections"] for line in lines if line["stream"] == "a.mp4"])
    for frames in results:
        boxes = [box["box"] for [box] in frames]
        np.testing.assert_allclose(boxes, list(map(media.box_in, range(600))), atol=1)


def test_a_capture_that_another_thread_voids_is_made_again(gpu, toy, clip, monkeypatch, caplog):
    from pipeline.gpu import device

    captured, voids = device._captured, []

    def wait_for_the_context():
        with primary_context(0):
            voids.append(device.cu.cuCtxSynchronize()[0])

    def disturbed(stream, enqueue):
        def voided():
            with ThreadPoolExecutor(1) as other:
                other.submit(wait_for_the_context).result()
            enqueue()

        return captured(stream, voided if next(turns) else enqueue)

    turns = cycle([True, False])
    monkeypatch.setattr(device, "_captured", disturbed)
    with caplog.at_level(logging.INFO):
        frames = list(Pipeline(clip, toy, device="cuda", decoder="cpu"))
    assert voids and all(voids) and "cannot be a CUDA graph" not in caplog.text
    boxes = [frame.detections.xyxy[0] for frame in frames]
    np.testing.assert_allclose(boxes, list(map(media.box_in, range(20))), atol=1)


@pytest.mark.parametrize("model", ["toy", "yolox"])
def test_the_decoders_stream_can_be_used_during_a_capture(gpu, clip, model, request, monkeypatch):
    from pipeline.gpu import device

    captured, uses = device._captured, []

    def use_the_default_stream():
        with gpu.activate():
            gpu.wait_for_pictures(gpu.upload_stream)

    def disturbed(stream, enqueue):
        def beside_a_decoder():
            enqueue()
            with ThreadPoolExecutor(1) as other:
                uses.append(other.submit(use_the_default_stream).exception())

        return captured(stream, beside_a_decoder)

    monkeypatch.setattr(device, "_captured", disturbed)
    assert len(list(Pipeline(clip, request.getfixturevalue(model), device="cuda"))) == 20
    assert uses and not any(uses)


@pytest.mark.parametrize("kind", ["segments", "whole file", "seek", "camera", "camera's keyframes"])
def test_decoders_void_no_capture_and_are_freed_with_their_run(
    gpu, toy, clip, tmp_path, kind, request
):
    from pipeline.gpu import captures, device

    if kind.startswith("camera"):
        url = request.getfixturevalue("mediamtx").publish(
            "a", request.getfixturevalue("camera_clip")
        )
        settings = {"cameras": {"a": url}, "max_frames": 16, "keyframes": kind != "camera"}
    elif kind == "segments":
        settings = {"sources": clip}
    else:
        vp9 = media.write_video(tmp_path / "a.webm", map(media.scene, range(20)), "libvpx-vp9")
        settings = {"sources": vp9, "start": 0.5 * (kind == "seek")}
    kept, voids, has_ended = set(captures._decoders), [], threading.Event()

    def capture_without_a_pause():
        with gpu.activate():
            while not has_ended.wait(0.001):
                graph = device._captured(gpu.upload_stream, partial(time.sleep, 0.02))
                voids.append(graph is None)

    with ThreadPoolExecutor(1) as other, ExitStack() as cleanup:
        cleanup.callback(has_ended.set)
        other.submit(capture_without_a_pause)
        with Pipeline(model=toy, device="cuda", decoder="nvdec", **settings) as video:
            in_use = [set(captures._decoders) - kept for _ in video]
    assert voids and not any(voids)
    assert any(in_use) and not set(captures._decoders) - kept


def test_two_engines_at_once_give_the_same_bytes_in_every_run(gpu, data, yolox, tmp_path):
    """Where kernels may start early, about one batch of crops in 270 is wrong."""
    clip = looped(data / "clips/Retail02_short.mp4", 30, tmp_path / "long.mp4")
    config, lines, digests = tmp_path / "a.yaml", tmp_path / "a.jsonl", set()
    second = {"look": str(data / "models/osnet_x0_25_msmt17.onnx")}
    config.write_text(json.dumps({"secondary": second, "track": True, "classes": "person"}))
    for _ in range(2):
        run = pipeline("run", clip, "-m", yolox, "--device", "cuda", "-c", config, "--jsonl", lines)
        assert not run.returncode, run.stderr
        with lines.open("rb") as file:
            digests.add(hashlib.file_digest(file, "sha256").digest())
    assert len(digests) == 1 and lines.stat().st_size > 1e8


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_changed_gops_are_drawn_on_after_nvdec_has_read_them(gpu, toy, tmp_path, codec):
    pictures = (media.scene(index) * np.uint8(index == 205) for index in range(400))
    options = {"g": "20", f"{codec[3:]}-params": "scenecut=0"}
    source, output = (
        media.write_video(tmp_path / "a.mp4", pictures, codec, options=options),
        tmp_path / "b.mp4",
    )
    report = Pipeline(source, toy, device="cuda", output=output, reencode="changed").run()
    pairs = zip(media.read_video(source), media.read_video(output), strict=True)
    changed = [i for i, ((t, a), (u, b)) in enumerate(pairs) if t != u or np.abs(a - b).any()]
    assert 205 in changed and set(changed) <= set(range(195, 220))
    assert "nvdec" in report["streams"][0]["decoder"]
