"""How many RTSP cameras one process's threads can serve, if decoding and the model cost nothing.

python -m benchmarks.camera_threads [--cameras 100 200] [--release CHECKOUT]

The pictures are tiny, and the model only waits, as for a GPU. What remains is the work that needs
the GIL, which is the limit for many cameras on a GPU. It runs without one.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

_BATCH_S, _OBJECTS = 0.002, 9


def idle_the_model() -> None:
    from pipeline.backends import cpu

    def hold(buffer, picture):
        buffer.layout, buffer.picture = picture.layout, picture

    def load(slot, regions):
        slot._count = len(regions)
        slot._rows[:, :_OBJECTS] = [(7 * n, 4, 7 * n + 6, 30, 0.9, 0) for n in range(_OBJECTS)]

    def results(slot):
        return cpu.Results(slot._rows[: slot._count], np.full(slot._count, _OBJECTS, np.int32))

    cpu.HostBuffer.fill, cpu.CpuBackend.batch_wait_s = hold, 0.01
    cpu.CpuSlot.load, cpu.CpuSlot.results, cpu.CpuSlot.run = load, results, lambda _: None
    cpu.CpuSlot.wait = lambda _: time.sleep(_BATCH_S)


def main() -> None:
    from benchmarks.cameras import cameras, watch_with
    from tests.helpers import media, toy_model

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", type=int, nargs="+", default=[60, 120, 160])
    parser.add_argument("--seconds", type=float, default=25)
    parser.add_argument("--release", type=Path, nargs="*", default=[], help="checkouts to compare")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = toy_model.save(toy_model.build(), folder / "toy.onnx")
        pictures = (np.full((48, 64, 3), 4 * n, np.uint8) for n in range(60))
        times = [round(1000 * n / 30) for n in range(60)]
        options = {"g": "60", "bf": "0", "sc_threshold": "0"}
        clip = media.write_video(folder / "camera.mp4", pictures, times_ms=times, options=options)
        with cameras(clip, folder) as urls:
            for number in arguments.cameras:
                settings = {"model": str(model), "duration": arguments.seconds, "device": "cpu"}
                settings |= {"cameras": {f"c{n}": urls[n % len(urls)] for n in range(number)}}
                settings |= {"track": True, "jsonl": str(folder / f"{number}.jsonl"), "batch": 32}
                for checkout in (Path(__file__).parents[1], *arguments.release):
                    print(f"{number} cameras, {checkout.name}: ", end="", flush=True)
                    watch_with(checkout, __file__, settings)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--watch"]:
        sys.path.append(str(Path(__file__).parent))
        from cameras import watch

        idle_the_model()
        watch(json.loads(sys.argv[2]))
    else:
        main()
