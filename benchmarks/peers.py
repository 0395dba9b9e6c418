"""One H.264 file, by the wall clock: this project, Ultralytics, and the hardware's limits.

python -m benchmarks.peers CLIP YOLOX_NANO [--device cpu --minutes 0.6]

Ultralytics is run if it is installed, with YOLO11n of random weights, which finds nothing. This
project then runs the trained yolo11n.onnx from beside YOLOX_NANO, and has boxes to write and draw.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import av

from benchmarks import limits, plain_loop
from benchmarks.clips import as_h264, looped
from benchmarks.store import seconds
from pipeline.config.settings import Settings
from pipeline.core.arrays import ArrayPicture
from pipeline.core.pictures import Size
from pipeline.models.probe import probe_photographs
from pipeline.session.backend import load_model, open_backend
from pipeline.session.speed import engine_fps

_NVDEC_STREAMS = 14  # two for each engine of these cards
_ULTRALYTICS = """
import sys
from ultralytics import YOLO
path, device, save = sys.argv[1:]
best = {"half": True, "batch": 32, "device": 0} if device == "cuda" else {"device": "cpu"}
results = YOLO("yolo11n.yaml").predict(path, stream=True, verbose=False, save=bool(save), **best)
print(sum(1 for _ in results))
"""


def engine_alone(model: Path, device: str) -> float:
    settings = Settings(model=str(model), device=device)
    loaded = load_model(settings)
    size = loaded.input_size(Size(16, 9))
    ready = open_backend(loaded, settings, [size], for_throughput=True)
    with closing(ready.backend):
        return engine_fps(
            ready, size, [ArrayPicture(rgb[..., ::-1]) for rgb in probe_photographs(4)], 3
        )


def ultralytics(path: Path, device: str, *, save: bool) -> float:
    """The seconds of a whole program. It only counts its results, and saves Motion JPEG."""
    quiet = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
    command = [sys.executable, "-c", _ULTRALYTICS, path, device, "save" * save]
    variables = os.environ | quiet | {"YOLO_CONFIG_DIR": str(path.parent)}
    start = time.perf_counter()
    counted = subprocess.check_output(command, cwd=path.parent, env=variables, text=True)
    assert int(counted.split()[-1]) > 0.99 * frames_in(path)
    return time.perf_counter() - start


def frames_in(path: Path) -> int:
    with av.open(str(path)) as container:
        return container.streams.video[0].frames


def of_minutes(clip: Path, minutes: float, path: Path) -> Path:
    with av.open(str(clip)) as container:
        return looped(
            clip, math.floor(60 * minutes * av.time_base / container.duration + 0.5), path
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--video-minutes", type=float, default=1, help="for annotated video")
    given = parser.parse_args()
    device, model, yolo11n = given.device, given.model, given.model.with_name("yolo11n.onnx")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        clip = as_h264(given.clip, folder / "h264.mp4")
        long = of_minutes(clip, given.minutes, folder / "long.mp4")
        short = of_minutes(clip, given.video_minutes, folder / "short.mp4")
        lines, video = ("--jsonl", folder / "out.jsonl"), ("-o", folder / "out.mp4")

        def ours(path: Path, model: Path, *flags: object) -> float:
            flags = ("run", path, "-m", model, "--device", device, *flags)
            seconds(*flags, "--max-frames", 70)  # so that engines and kernels are cached
            return seconds(*flags)

        def show(what: str, path: Path, own_s: float, ours_s: float) -> None:
            rate = frames_in(path) / own_s
            print(
                f"{what}: {own_s:.1f} s, {rate:,.0f} frames/s; ours is {own_s / ours_s:.2f} × that"
            )

        ours_s = ours(long, model, *lines)
        show("Results, this project", long, ours_s, ours_s)
        rates = {"cores decoding": limits.cpu_alone(short)}
        if device == "cuda":
            rates["NVDEC decoding"] = limits.nvdec_alone(short, _NVDEC_STREAMS)
            rates["both decoding"] = sum(rates.values())
        rates["the engine alone"] = engine_alone(model, device)
        with (plain_loop.our_engine if device == "cuda" else plain_loop.onnx_runtime)(
            model
        ) as infer:
            rates["a plain OpenCV loop"] = plain_loop.plain_loop(long, infer, 5)
        for what, rate in rates.items():
            show(f"  At the rate of {what}, without a start", long, frames_in(long) / rate, ours_s)
        if not find_spec("ultralytics"):
            print("Ultralytics is not installed, and was not run.")
            return
        ultralytics(clip, device, save=False)  # so that its files are in memory
        for what, path, flags in (("Results", long, lines), ("Annotated video", short, video)):
            ours_s = ours(path, yolo11n, *flags)
            show(f"{what}, this project with YOLO11n", path, ours_s, ours_s)
            show("  Ultralytics", path, ultralytics(path, device, save=flags is video), ours_s)
        fastest_s = ours(short, yolo11n, *video, "--preset", "ultrafast")
        show("  This project with --preset ultrafast", short, fastest_s, ours_s)
        decoding = rates.get("both decoding", rates["cores decoding"])
        show(
            "  At the rate of decoding, without a start", short, frames_in(short) / decoding, ours_s
        )


if __name__ == "__main__":
    main()
