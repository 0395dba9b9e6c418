"""A first start, which builds the engine, against a second, which loads it.

python -m benchmarks.start_up CLIP MODEL
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context

from benchmarks import preprocess
from pipeline.config.settings import Settings
from pipeline.core.protocols import Region, Slot
from pipeline.session.backend import load_model, open_backend
from pipeline.sources.file.video import VideoFile


def first_result_s(clip: str, model: str) -> float:
    """From the start of the command's process to its first JSON line."""
    command = [sys.executable, "-m", "pipeline", "run", clip, "-m", model, "--jsonl", "-"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        assert run.stdout.readline()
        seconds = time.perf_counter() - start
        run.stdout.read()
    return seconds


def device_ms(slot: Slot, regions: list[Region]) -> float:
    """Without the time that the waiting thread takes to wake."""
    slot.time_device()
    spans = []
    for _ in range(300):
        slot.load(regions)
        slot.run()
        slot.wait()
        spans.append(slot.device_spans()[0])
    return 1000 * statistics.median(end - start for start, end in spans)


def preprocessing(clip: str, model: str) -> dict[str, tuple[float, float | None]]:
    """In a process that has just built or loaded the engine."""
    settings, source = Settings(model=model), VideoFile(clip, "clip")
    loaded = load_model(settings)
    size = loaded.input_size(source.size)
    backend, slots, gpu = open_backend(loaded, settings, [size])
    slot = slots[size][0]
    with closing(backend), backend.activate():
        buffers = [backend.make_buffer() for _ in range(slot.capacity)]
        for buffer, picture in zip(buffers, source.pictures(print), strict=False):
            buffer.fill(picture)
        regions = [Region(buffer, None) for buffer in buffers]

        def batch() -> None:
            slot.load(regions)
            slot.wait()

        times = preprocess.timed({f"a batch on {backend.device}": batch, **preprocess.ways(clip)})
        if gpu:
            times["that batch by CUDA events"] = device_ms(slot, regions), None
        return times


def main(clip: str, model: str, cache: str | None = None) -> None:
    """`cache` is an empty folder, for those who want to keep the engine."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PIPELINE_CACHE"], both = cache or folder, []
        for _ in range(2):
            with ProcessPoolExecutor(1, get_context("spawn")) as other:
                both.append(other.submit(preprocessing, clip, model).result())
        for name, (built_ms, built_faults) in both[0].items():
            ms, faults = both[1][name]
            paging = "" if faults is None else f"; {built_faults:.0f} and {faults:.0f} page faults"
            print(
                f"{name}: {built_ms:.3f} ms after a build and {ms:.3f} after a load "
                f"({ms / built_ms - 1:+.1%}){paging}"
            )
        starts = ", ".join(f"{first_result_s(clip, model):.1f}" for _ in range(2))
        print(f"With the engine cached, the first result came after {starts} s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
