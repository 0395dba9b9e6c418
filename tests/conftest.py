import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from hypothesis import settings

from tests.helpers import media, servers, toy_model
from tests.helpers.needs import DATA, need, need_gpu, need_program

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the programs that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["PIPELINE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not [t.name for t in threading.enumerate() if t.name.startswith("pipeline-")]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        need_gpu()
    return request.param


@pytest.fixture(scope="session")
def data() -> Path:
    need("data", DATA.is_dir(), f"the test data is not at {DATA} (set PIPELINE_DATA)")
    return DATA


def cases(kind, data, tmp_path_factory):
    """A folder of inputs, from the script beside the test data."""
    if ready := os.environ.get(f"PIPELINE_{kind.upper()}_CASES"):  # for a machine without ffmpeg
        return Path(ready)
    script, folder = data.parent / f"make-{kind}-cases", tmp_path_factory.mktemp(kind)
    need("data", script.is_file(), f"{script} is missing")
    need_program("ffmpeg")
    subprocess.run([sys.executable, script, data, folder], check=True)
    return folder


@pytest.fixture(scope="session")
def hard(data, tmp_path_factory):
    """Inputs that trip detector pipelines."""
    return cases("hard", data, tmp_path_factory)


@pytest.fixture(scope="session")
def field(data, tmp_path_factory):
    """Inputs that trip counts and alerts."""
    return cases("field", data, tmp_path_factory)


@pytest.fixture(scope="session")
def yolox(data):
    return data / "models/yolox_nano.onnx"


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return toy_model.save(toy_model.build(), tmp_path_factory.mktemp("model") / "toy.onnx")


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """20 frames at 10 a second; frame i shows `media.scene(i)`."""
    path = tmp_path_factory.mktemp("clip") / "clip.mp4"
    return media.write_video(path, map(media.scene, range(20)))


@pytest.fixture(scope="session")
def camera_clip(tmp_path_factory):
    """48 scenes at 10 a second, with two keyframes a second and no B-frames."""
    path = tmp_path_factory.mktemp("clip") / "camera.mp4"
    return media.write_video(path, map(media.scene, range(48)), options={"g": "5", "bf": "0"})


@pytest.fixture
def mediamtx(tmp_path):
    with servers.MediaMtx(tmp_path) as server:
        yield server


@pytest.fixture
def impatient(monkeypatch):
    """A run over files soon gives up on a receiver that takes nothing."""
    monkeypatch.setattr("pipeline.runtime.progress.PATIENCE_S", 1.5)
