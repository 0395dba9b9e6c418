"""`--motion` on a noisy clip with a clock, which is still for nine tenths of its length.

python -m benchmarks.motion CLIP MODEL
"""

import argparse
import json
import tempfile
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.wall_clock import HERE, command

_RATE, _NOISE = 25, 5


def mostly_still(source: Path, target: Path, moving: int) -> range:
    """The clip's first picture, then its first frames, and then the last of those."""
    with av.open(source) as reader:
        pictures = [f.to_ndarray(format="bgr24") for f in islice(reader.decode(video=0), moving)]
    still, random = 9 * moving // 2, np.random.default_rng(0)
    height, width, _ = pictures[0].shape
    grain = random.normal(0, _NOISE, (height + 500, width, 1)).astype(np.int16)
    with av.open(target, "w") as writer:
        stream = writer.add_stream(
            "libx264", _RATE, {"preset": "veryfast"}, width=width, height=height
        )
        for index, picture in enumerate([pictures[0]] * still + pictures + [pictures[-1]] * still):
            noisy = (picture + grain[random.integers(500) :][:height]).clip(0, 255).astype(np.uint8)
            cv2.putText(
                noisy,
                f"12:{index // _RATE // 60:02}:{index // _RATE % 60:02}",
                (16, 36),
                0,
                1,
                (255,) * 3,
                2,
            )
            writer.mux(stream.encode(av.VideoFrame.from_ndarray(noisy, "bgr24")))
        writer.mux(stream.encode(None))
    return range(still + 1, still + moving)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("clip", "model"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--moving", type=int, default=200, help="frames")
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder, times, boxes = Path(name), [], []
        moving = mostly_still(arguments.clip, folder / "still.mp4", arguments.moving)
        flags += ["still.mp4", "-m", arguments.model]
        command(HERE, folder, [*flags, "--max-frames", "8"])
        for own in ([], ["--motion"]):
            seconds, report = command(HERE, folder, flags + own)
            lines = (folder / "out.jsonl").read_text().splitlines()
            times.append(seconds)
            boxes.append([json.loads(lines[index])["detections"] for index in moving])
    same = sum(plain == spared for plain, spared in zip(*boxes, strict=True))
    print(
        f"{times[0]:.1f} s without and {times[1]:.1f} s with --motion, "
        f"{times[0] / times[1]:.1f} times as fast; "
        f"{report['streams'][0]['unchanged']:,} of {len(lines):,} frames spared; "
        f"the same boxes in {same} of {len(moving)} moving frames"
    )


if __name__ == "__main__":
    main()
