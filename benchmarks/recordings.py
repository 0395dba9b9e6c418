"""`render --draw none` of an hour of recordings, beside `ffmpeg -c copy`.

python -m benchmarks.recordings CLIP [--sound]

Each figure is a whole command, and the median of three rounds.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import av

from benchmarks.clips import as_h264
from benchmarks.store import seconds
from pipeline.outputs.paths import time_stamp

_START, _SEGMENT_S, _SEGMENTS = datetime(2026, 1, 31, 12, tzinfo=UTC), 600, 6


def ffmpeg(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run(["ffmpeg", "-nostdin", "-y", "-v", "error", *map(str, arguments)], check=True)
    return time.perf_counter() - start


def record(clip: Path, camera: Path, *, with_sound: bool) -> list[Path]:
    """Segments as `--record` writes them, with a camera's AAC at 16 kHz if they have sound."""
    camera.mkdir()
    sound = ["-f", "lavfi", "-i", "sine=r=16000"] * with_sound
    for number in range(_SEGMENTS):
        start = _START + timedelta(seconds=number * _SEGMENT_S)
        path = camera / f"{camera.name}-{time_stamp(start.timestamp())}.mkv"
        tags = ("-metadata", f"creation_time={start.isoformat()}", "-c:a", "aac", "-c:v", "copy")
        ffmpeg("-stream_loop", -1, "-i", clip, *sound, "-t", _SEGMENT_S, *tags, path)
    return sorted(camera.iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--sound", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, out = Path(name), Path(name, "out.mp4")
        clip = as_h264(given.clip, folder / "once.mp4", like_a_camera=True)
        segments = record(clip, folder / "door", with_sound=given.sound)
        (listed := folder / "list.txt").write_text(
            "".join(f"file door/{p.name}\n" for p in segments)
        )
        span = "--since", _START.isoformat(), "--until", (_START + timedelta(hours=1)).isoformat()
        ways = {
            "render": lambda: seconds(
                "render", folder / "door", *span, "--draw", "none", "-o", out
            ),
            "ffmpeg": lambda: ffmpeg("-f", "concat", "-i", listed, "-c", "copy", out),
        }
        times = {way: [] for way in ways}
        for way in [*ways] * 3:
            times[way].append(ways[way]())
            with av.open(str(out)) as container:
                assert abs(container.streams.video[0].frames - 30 * 3600) <= _SEGMENTS
            out.unlink()
        ours, theirs = map(statistics.median, times.values())
        print(f"render: {ours:.2f} s; ffmpeg: {theirs:.2f} s; {ours / theirs:.2f} × as long")


if __name__ == "__main__":
    main()
