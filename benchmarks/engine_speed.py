"""The engine alone, in each precision, as a CUDA graph on one stream.

python -m benchmarks.engine_speed MODEL [CALIBRATION_TABLE]
"""

import statistics
import sys
import time
from contextlib import closing

from pipeline import PipelineError
from pipeline.backends.checks.trial import try_slot
from pipeline.config.settings import Settings
from pipeline.core.arrays import ArrayPicture
from pipeline.core.pictures import Size
from pipeline.models.probe import probe_photographs
from pipeline.session.backend import load_model, open_backend

_RUNS = 20


def batch_ms(settings: Settings) -> tuple[float, str]:
    """With box decoding and NMS, on real pictures."""
    model = load_model(settings)
    size = model.input_size(Size(16, 9))
    backend, slots, _ = open_backend(model, settings, [size])
    slot = slots[size][0]
    with closing(backend), backend.activate():
        pictures = [ArrayPicture(rgb[..., ::-1]) for rgb in probe_photographs(slot.capacity)]
        try_slot(slot, backend.make_buffer, pictures, slot.capacity)
        times = []
        for _ in range(5):
            start = time.perf_counter()
            for _ in range(_RUNS):
                slot.run()
            slot.wait()
            times.append((time.perf_counter() - start) * 1000 / _RUNS)
    return statistics.median(times), f"batch {slot.capacity} at {size} on {backend.device}"


def main(model: str, table: str | None = None) -> None:
    baseline = None
    for precision in ("fp32", "fp16", *(("int8",) if table else ())):
        try:
            settings = Settings(model=model, device="cuda", precision=precision, calibration=table)
            milliseconds, what = batch_ms(settings)
        except PipelineError as error:
            print(f"{precision}: not run: {error}")
            continue
        baseline = baseline or milliseconds
        print(f"{precision}: {milliseconds:.2f} ms, {baseline / milliseconds:.2f} × fp32; {what}")


if __name__ == "__main__":
    main(*sys.argv[1:])
