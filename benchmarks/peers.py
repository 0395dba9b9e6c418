"""One long H.264 file: this project beside the hardware's ceilings and beside its peers.

python -m benchmarks.peers CLIP YOLOX_NANO [--device cpu --minutes 0.3]

Ultralytics is run if it is installed. Both sides then use YOLO11n with random weights, which find
nothing: that is good for timing only.
"""

import argparse
import math
import os
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, closing
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import av

from benchmarks import limits, plain_loop
from benchmarks.clips import as_h264, looped
from benchmarks.many_streams import whole_pipeline
from pipeline.config.settings import Settings
from pipeline.core.arrays import ArrayPicture
from pipeline.core.pictures import Size
from pipeline.models.probe import probe_photographs
from pipeline.profiling.ceilings import engine_fps
from pipeline.session.backend import load_model, open_backend

_OURS, _DECODING, _ENGINE = "this project", "decoding alone", "the engine alone"


def engine_alone(model: Path, device: str) -> float:
    settings = Settings(model=str(model), device=device)
    loaded = load_model(settings)
    size = loaded.input_size(Size(16, 9))
    ready = open_backend(loaded, settings, [size], for_throughput=True)
    with closing(ready.backend):
        return engine_fps(
            ready, size, [ArrayPicture(rgb[..., ::-1]) for rgb in probe_photographs(4)], 3
        )


def ultralytics(path: Path, device: str, seconds: float) -> float:
    """Leaves yolo11n.onnx beside the file. It runs in a process of its own, as it sets threads."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    os.environ["YOLO_CONFIG_DIR"] = str(path.parent)
    from ultralytics import YOLO

    best = {"half": True, "batch": 32, "device": 0} if device == "cuda" else {"device": "cpu"}
    results = YOLO("yolo11n.yaml").predict(str(path), stream=True, verbose=False, **best)
    for _ in range(2 * best.get("batch", 1)):
        next(results)
    frames, start = 0, time.perf_counter()
    for frames, _ in enumerate(results, 1):
        if frames % best.get("batch", 1) == 0 and time.perf_counter() - start > seconds:
            break
    rate = frames / (time.perf_counter() - start)
    with chdir(path.parent):
        YOLO("yolo11n.yaml").export(format="onnx", dynamic=True, simplify=False)
    return rate


def for_throughput(clip: Path, path: Path, arguments: argparse.Namespace) -> dict[str, float]:
    model, device, lines = arguments.model, arguments.device, path.with_suffix(".jsonl")
    rates = {_OURS: whole_pipeline([path], model, lines, device=device)}
    if device == "cuda":
        rates["this project on NVDEC only"] = whole_pipeline([path], model, lines, decoder="nvdec")
        rates["one NVDEC engine alone"] = limits.nvdec_alone(clip, 1)
    else:
        rates[_DECODING] = limits.cpu_alone(path)
    rates[_ENGINE] = engine_alone(model, device)
    if device == "cpu":
        rates["both, taking turns on the cores"] = 1 / (1 / rates[_DECODING] + 1 / rates[_ENGINE])
    with (plain_loop.our_engine if device == "cuda" else plain_loop.onnx_runtime)(model) as infer:
        rates["a plain OpenCV loop"] = plain_loop.plain_loop(path, infer, arguments.seconds)
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seconds", type=float, default=20, help="after which a peer is stopped")
    parser.add_argument("--yolo11n", type=Path, help="an earlier export, whose engine is cached")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, rounds = Path(name), defaultdict(list)
        clip = as_h264(arguments.clip, folder / "h264.mp4")
        with av.open(str(clip)) as container:
            loops = math.ceil(60 * arguments.minutes * av.time_base / container.duration)
        path = looped(clip, loops, folder / "long.mp4")
        for _ in range(arguments.rounds):
            for what, rate in for_throughput(clip, path, arguments).items():
                rounds[what].append(rate)
        for what, rates in rounds.items():
            ratio = statistics.median(a / b for a, b in zip(rounds[_OURS], rates, strict=True))
            print(f"{what}: {statistics.median(rates):,.1f} frames/s; ours is {ratio:.2f} × that")
        if not find_spec("ultralytics"):
            print("Ultralytics is not installed, and was not run.")
            return
        with ProcessPoolExecutor(1, get_context("spawn")) as other:
            theirs = other.submit(ultralytics, path, arguments.device, arguments.seconds).result()
        export, lines = arguments.yolo11n or folder / "yolo11n.onnx", folder / "out.jsonl"
        ours = whole_pipeline([path], export, lines, device=arguments.device)
        print(
            f"YOLO11n with random weights: Ultralytics {theirs:,.1f} frames/s, ours {ours:,.1f}, "
            f"which is {ours / theirs:.2f} × that"
        )


if __name__ == "__main__":
    main()
