"""An export with NMS inside, beside the same model without: the whole command and the engine.

python -m benchmarks.nms_inside CLIP WITH_NMS.onnx WITHOUT.onnx [--rounds N]

CLIP is about 20 s, and is played 30 times over as H.264.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.clips import as_h264, looped
from benchmarks.engine_speed import batch_ms
from benchmarks.wall_clock import HERE, command
from pipeline.config.settings import Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("models", nargs=2, type=lambda text: Path(text).absolute())
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    runs = {model: [] for model in arguments.models}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        video = looped(as_h264(arguments.clip, folder / "once.mp4"), 30, folder / "long.mp4")
        engines = {model: batch_ms(Settings(model=str(model), device="cuda")) for model in runs}
        for _ in range(arguments.rounds):
            for model, own in runs.items():
                own.append(command(HERE, folder, [video, "-m", model]))
    for model, own in runs.items():
        frames = own[0][1]["streams"][0]["decoded"]
        whole = frames / statistics.median(seconds for seconds, _ in own)
        started = frames / statistics.median(report["seconds"] for _, report in own)
        milliseconds, what = engines[model]
        print(
            f"{model.name}: {whole:,.0f} frames/s, and {started:,.0f} once started; "
            f"the engine takes {milliseconds:.2f} ms for a {what}"
        )


if __name__ == "__main__":
    main()
