"""The TensorRT backend itself, on a stand-in for the driver and the runtime."""

import logging
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

from pipeline import InputError, Pipeline, RunError
from tests.analytics.test_secondary import READER
from tests.helpers import media, simulated_gpu, toy_finder
from tests.helpers.needs import need

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def driver(monkeypatch, tmp_path):
    need("tensorrt", find_spec("numba_cuda"), "install the extra gpu-rtx")
    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path / "cache"))
    driver = simulated_gpu.install(monkeypatch)
    yield driver
    assert not driver.device and not driver.pinned


@pytest.fixture
def refuse(monkeypatch):
    """Sets the precisions that get no kernels, and returns a list of those that are asked for."""
    from tests.helpers.simulated_gpu.engines import Engine

    create = Engine.create_execution_context

    def refuse(*precisions):
        asked = []

        def unless_refused(engine, options):
            asked.append(engine.precision)
            return None if engine.precision in precisions else create(engine, options)

        monkeypatch.setattr(Engine, "create_execution_context", unless_refused)
        return asked

    return refuse


def assert_shows_its_scenes(video):
    with video:
        frames = list(video)
    assert len(frames) == 20 and video.stats()["device"].startswith("cuda")
    for frame in frames:
        media.assert_shows_scene(frame, frame.index)


def test_fp32_takes_over_from_a_refused_fp16_and_that_is_remembered(toy, clip, refuse, caplog):
    for tried in ({"fp16", "fp32"}, {"fp32"}):
        asked = refuse("fp16")
        caplog.clear()
        with caplog.at_level(logging.WARNING, "pipeline"):
            assert_shows_its_scenes(video := Pipeline(clip, toy, device="cuda"))
        assert set(asked) == tried and video.stats()["precision"] == "fp32"
        assert "so it runs in fp32" in caplog.text


def test_a_precision_that_was_asked_for_is_never_replaced(toy, clip, refuse):
    asked = refuse("fp16")
    with pytest.raises(InputError, match="cannot run the engine"):
        Pipeline(clip, toy, device="cuda", precision="fp16").run()
    assert set(asked) == {"fp16"}


@pytest.mark.parametrize("fault", ["blank", "scrambled"])
def test_a_text_reader_that_is_computed_wrongly_is_refused(clip, monkeypatch, fault):
    from onnxruntime import InferenceSession

    from tests.helpers.simulated_gpu.engines import Engine

    need("data", READER.is_file(), f"{READER} is missing (set PIPELINE_READER)")
    create = Engine.__init__

    def with_a_fault(engine, *arguments):
        create(engine, *arguments)
        run = partial(InferenceSession.run, engine.session)
        spoil = {"blank": np.zeros_like, "scrambled": lambda pictures: pictures[..., ::-1, ::-1]}
        engine.session.run = lambda _, feed: run(None, {n: spoil[fault](feed[n]) for n in feed})

    settings = {"device": "cuda", "precision": "fp32", "max_frames": 1}
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "__init__", with_a_fault)
        with pytest.raises(RunError, match=r"fails its check in fp32.*--device cpu"):
            Pipeline(clip, READER, **settings).run()
    assert len(list(Pipeline(clip, READER, **settings))) == 1


def test_fp16_is_not_blamed_when_fp32_fails_too(toy, clip, refuse):
    refuse("fp16", "fp32")
    with pytest.raises(InputError, match="cannot run the engine"):
        Pipeline(clip, toy, device="cuda").run()
    refuse()
    assert_shows_its_scenes(video := Pipeline(clip, toy, device="cuda"))
    assert video.stats()["precision"] == "fp16"


def test_streams_in_one_batch_keep_their_own_phrases(clip, monkeypatch, tmp_path):
    toy_finder.install(monkeypatch, tmp_path / "finder")
    cameras = {"all": clip, "one": {"url": clip, "find": "green"}}

    def found(device):
        settings = {"find": "red,green,blue", "conf": 0.5, "batch": 8, "device": device}
        with Pipeline(cameras=cameras, **settings) as video:
            return {(frame.stream, frame.index): frame.detections for frame in video}

    ours, on_the_cpu = found("cuda"), found("cpu")
    for key, expected in on_the_cpu.items():
        assert ours[key].class_name.tolist() == expected.class_name.tolist()
        np.testing.assert_allclose(ours[key].xyxy, expected.xyxy, atol=1)
    assert {(stream, name) for (stream, _), one in ours.items() for name in one.class_name} == {
        ("all", "red"),
        ("all", "green"),
        ("all", "blue"),
        ("one", "green"),
    }


@pytest.fixture
def fixed(monkeypatch):
    """Of engines for one batch size: the `builds`, and whether they are made wrongly."""
    from pipeline.backends.tensorrt import backend
    from pipeline.backends.tensorrt.executor import Executor
    from tests.helpers.simulated_gpu.engines import Engine

    state, build, create = (
        SimpleNamespace(builds=0, is_faulty=False),
        backend.build_plan,
        Engine.__init__,
    )

    def counted(library, model, size, recipe, gpu_name):
        state.builds += recipe.min_batch == recipe.batch
        return build(library, model, size, recipe, gpu_name)

    def with_a_fault(engine, *arguments):
        create(engine, *arguments)
        if state.is_faulty and engine.profile[0] == engine.profile[2]:
            run = engine.session.run
            engine.session.run = lambda *given: list(map(np.zeros_like, run(*given)))

    monkeypatch.setattr(backend, "build_plan", counted)
    monkeypatch.setattr(Engine, "__init__", with_a_fault)
    monkeypatch.setattr(Executor, "frames_a_second", lambda _: 40)
    return state


def watch(clip, toy, count, **settings):
    """Each camera has 10 frames/s."""
    cameras = {f"camera{number}": clip for number in range(count)}
    with Pipeline(model=toy, cameras=cameras, device="cuda", batch=2, **settings) as video:
        frames = list(video)
    assert {frame.stream for frame in frames} == set(cameras)
    for frame in frames:
        media.assert_shows_scene(frame, frame.index)


def test_only_a_model_that_cameras_keep_busy_gets_an_engine_for_full_batches(toy, clip, fixed):
    watch(clip, toy, 4)
    watch(clip, toy, 2, realtime=True)
    watch(clip, toy, 4, realtime=True, max_fps=2)
    assert fixed.builds == 0
    for _ in ("built", "from the cache"):
        watch(clip, toy, 4, realtime=True)
        assert fixed.builds == 1


def test_an_engine_for_full_batches_that_fails_its_check_is_never_used(toy, clip, fixed):
    fixed.is_faulty = True
    for _ in range(2):
        watch(clip, toy, 4, realtime=True)
        assert fixed.builds == 1
