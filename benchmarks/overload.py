"""Delay over a minute of RTSP, with a model that is four times slower than the camera.

python -m benchmarks.overload

Needs what the tests need, and MediaMTX.
"""

import statistics
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

from pipeline import Pipeline
from pipeline.backends.cpu import CpuSlot
from tests.helpers import media, servers, toy_model
from tests.helpers.watching import scene_of

_PERIOD_S = 0.1
_SCENES = 48


def main() -> None:
    run = CpuSlot.run

    def slowly(slot: CpuSlot) -> None:
        time.sleep(4 * _PERIOD_S)
        run(slot)

    with tempfile.TemporaryDirectory() as name, servers.MediaMtx(folder := Path(name)) as server:
        scenes = map(media.scene, range(_SCENES))
        clip = media.write_video(folder / "a.mp4", scenes, options={"g": "5", "bf": "0"})
        model = toy_model.save(toy_model.build(), folder / "toy.onnx")
        video = Pipeline(server.publish("a", clip), model, device="cpu", duration=70)
        with patch.object(CpuSlot, "run", slowly):
            seen = [(frame, datetime.now(UTC)) for frame in video]
    # The pixels tell how far the camera had got, whatever the pipeline's own clocks say.
    first, played, rows = seen[0][0], 0, []
    for (before, _), (frame, delivered) in zip([seen[0], *seen], seen, strict=False):
        played += (scene_of(frame) - scene_of(before)) % _SCENES
        by_pixels = (delivered - first.utc).total_seconds() - played * _PERIOD_S
        rows.append((frame.time, (delivered - frame.utc).total_seconds(), by_pixels))
    lags = []
    for second in (5, 60):
        near = [row for row in rows if second <= row[0] < second + 5]
        delay, by_pixels = (1000 * statistics.mean(row[i] for row in near) for i in (1, 2))
        print(f"After {second} s: {delay:.0f} ms from a packet's arrival")
        lags.append(by_pixels)
    print(f"By the pixels, the delay changed by {lags[1] - lags[0]:+.0f} ms")
    [ledger] = video.stats()["streams"]
    print({key: ledger[key] for key in ("decoded", "delivered", "skipped", "dropped")})


if __name__ == "__main__":
    main()
