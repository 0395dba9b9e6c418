"""YOLOX the way that most programs run it: OpenCV, one frame at a time, NumPy for the boxes."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from pipeline.config.settings import Settings
from pipeline.core.pictures import Size
from pipeline.session.backend import gpu_backend, load_model

Infer = Callable[[np.ndarray], np.ndarray]
_SIDE, _STRIDES = 416, (8, 16, 32)
_CELLS = np.float32(
    [(x, y, s) for s in _STRIDES for y in range(_SIDE // s) for x in range(_SIDE // s)]
)


@contextmanager
def onnx_runtime(model: Path) -> Iterator[Infer]:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    yield lambda picture: session.run(None, {name: picture})[0][0]


@contextmanager
def our_engine(model: Path) -> Iterator[Infer]:
    from pipeline.backends.tensorrt.engine import Engine
    from pipeline.backends.tensorrt.library import load_library

    settings, size = Settings(model=str(model)), Size(_SIDE, _SIDE)
    with closing(gpu_backend(load_model(settings), settings)) as backend, backend.activate():
        backend.make_slots(size)  # so that it is in the cache
        gpu, driver = backend.gpu, backend.gpu.driver
        with closing(Engine(load_library(), gpu.name)) as engine:
            engine.load(backend.cache_entry(size).read(), size)
            [(name, shape)] = engine.output_shapes.items()
            host = gpu.pinned_zeros(shape, np.float32)
            source, target = driver.allocate(12 * _SIDE * _SIDE), driver.allocate(host.nbytes)
            stream, scratch = driver.create_stream(), driver.allocate(engine.scratch_bytes)
            enqueue = engine.bind(1, {engine.input: source, name: target}, scratch, stream)

            def infer(picture: np.ndarray) -> np.ndarray:
                driver.upload(source, picture, stream)
                enqueue()
                driver.download(host, target, stream)
                driver.wait_for_stream(stream)
                return host

            yield infer


def detect(bgr: np.ndarray, infer: Infer) -> np.ndarray:
    ratio = _SIDE / max(bgr.shape)
    small = cv2.resize(bgr, None, fx=ratio, fy=ratio)
    padded = np.full((_SIDE, _SIDE, 3), 114, np.uint8)
    padded[: small.shape[0], : small.shape[1]] = small
    rows = infer(cv2.dnn.blobFromImage(padded))
    scores = rows[:, 4] * rows[:, 5:].max(1)
    rows, cells, scores = (values[scores >= 0.25] for values in (rows, _CELLS, scores))
    sizes = np.exp(rows[:, 2:4]) * cells[:, 2:]
    boxes = np.hstack([(rows[:, :2] + cells[:, :2]) * cells[:, 2:] - sizes / 2, sizes]) / ratio
    kept = cv2.dnn.NMSBoxesBatched(boxes, scores, rows[:, 5:].argmax(1), 0.25, 0.45)
    return boxes[list(kept)]


def plain_loop(path: Path, infer: Infer, seconds: float) -> float:
    """For that long, or to the file's end."""
    detect(np.zeros((1080, 1920, 3), np.uint8), infer)
    frames, boxes, start = 0, 0, time.perf_counter()
    video = cv2.VideoCapture(str(path))
    while time.perf_counter() - start < seconds and (read := video.read())[0]:
        frames, boxes = frames + 1, boxes + len(detect(read[1], infer))
    rate = frames / (time.perf_counter() - start)
    print(f"  {rate:,.0f} frames/s by a plain loop: {frames:,} frames, {boxes:,} boxes")
    return rate
