"""RTSP cameras from MediaMTX on this machine: the rate that is delivered, the delay and the losses.

python -m benchmarks.cameras CLIP MODEL --cameras 120 160 200 [--release CHECKOUT] [--keyframes]

Ten publishers send the clip out of step, as 30 frames/s of H.264 without B-frames, and each is read
many times. The figures are those after the first ten seconds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from itertools import count
from multiprocessing import get_context
from pathlib import Path

import av
import numpy as np

_PUBLISHERS, _RATE, _SETTLING_S = 10, 30, 10


def publish(clip: Path, url: str, delay_s: float) -> None:
    with av.open(clip) as source, av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as target:
        video = source.streams.video[0]
        stream = target.add_stream_from_template(video)
        packets = [(bytes(p), p.is_keyframe) for p in source.demux(video) if p.size]
        start = time.monotonic() + delay_s
        for index in count():
            time.sleep(max(0, start + index / _RATE - time.monotonic()))
            content, is_keyframe = packets[index % len(packets)]
            packet = av.Packet(content)
            packet.stream, packet.time_base, packet.is_keyframe = (
                stream,
                1 / video.average_rate,
                is_keyframe,
            )
            packet.pts = packet.dts = index
            target.mux(packet)


@contextmanager
def cameras(clip: Path, folder: Path) -> Iterator[list[str]]:
    from tests.helpers.servers import MediaMtx

    with MediaMtx(folder) as server, ExitStack() as cleanup:
        urls = [server.url(f"camera{n}") for n in range(_PUBLISHERS)]
        for number, url in enumerate(urls):
            process = get_context("spawn").Process(
                target=publish, args=(clip, url, 0.2033 * number)
            )
            process.start()
            cleanup.callback(process.kill)
        yield urls


def watch(settings: dict) -> None:
    """In a process of its own, with whichever `pipeline` is on its path."""
    import gc

    from pipeline import Pipeline

    delays, first, marks = {}, {}, []

    def mark() -> None:
        marks.append((video.stats()["streams"], time.monotonic(), time.process_time()))

    with Pipeline(**settings) as video:
        gc.freeze()
        start = time.monotonic()
        # With a margin, as a crowd of threads makes a timer late.
        for seconds in (_SETTLING_S, settings["duration"] - 2):
            threading.Timer(seconds, mark).start()
        for batch in video.batches():
            now, moment = time.monotonic() - start, datetime.now(UTC)
            for frame in batch:
                first.setdefault(frame.stream, now)
                if now > _SETTLING_S:
                    delays.setdefault(frame.stream, []).append((moment - frame.utc).total_seconds())
    (before, began, cpu_before), (after, ended, cpu_after) = marks

    def since(key: str) -> np.ndarray:
        return np.array([now[key] - then[key] for then, now in zip(before, after, strict=True)])

    rates, p95s = (
        since("delivered") / (ended - began),
        [1000 * np.percentile(d, 95) for d in delays.values()],
    )
    early = {key: sum(stream[key] for stream in before) for key in ("dropped", "undecoded")}
    print(
        f"{rates.sum():,.0f} frames/s ({rates.min():.1f} to {rates.max():.1f} a camera), p95 "
        f"{np.median(p95s):.0f} ms (worst camera {max(p95s):.0f}), "
        f"{since('dropped').sum():,} dropped, {since('undecoded').sum():,} undecoded, "
        f"{sum(s['decoder'] == 'cpu' for s in after)} on the CPU, "
        f"{(cpu_after - cpu_before) / (ended - began):.1f} cores. Before that: {early}; "
        f"{len(first)} began, the last after {max(first.values()):.1f} s"
    )


def watch_with(checkout: Path, script: str, settings: dict) -> None:
    """Runs `script --watch` on that checkout's `pipeline`."""
    path = os.pathsep.join([str(checkout), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-P", script, "--watch", json.dumps(settings)]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)


def main() -> None:
    from benchmarks.clips import as_h264

    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("clip", "model"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--cameras", type=int, nargs="+", default=[1, 120, 160, 200])
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--release", type=Path, help="a checkout that runs after each of ours")
    parser.add_argument("--keyframes", action="store_true", help="one a second")
    parser.add_argument("--latency")
    parser.add_argument("--site", action="store_true", help="with store, alerts, clips and record")
    arguments = parser.parse_args()
    own = {key: value for key in ("keyframes", "latency") if (value := getattr(arguments, key))}
    checkouts = {"now": Path(__file__).parents[1], "release": arguments.release}
    with tempfile.TemporaryDirectory() as name:
        folder, every = Path(name), _RATE if arguments.keyframes else 60
        clip = as_h264(
            arguments.clip, folder / "camera.mp4", like_a_camera=True, keyframe_every=every
        )
        with cameras(clip, folder) as urls:
            for number in arguments.cameras:
                settings = {"model": str(arguments.model), "duration": arguments.seconds}
                settings |= {"cameras": {f"c{n}": urls[n % len(urls)] for n in range(number)}}
                settings |= {"track": True, "jsonl": os.devnull}
                if arguments.site:
                    site = {
                        key: str(folder / f"{number}/{key}") for key in ("store", "clips", "record")
                    }
                    own |= site | {"lines": {"door": [[0.5, 0], [0.5, 1]]}}
                    own |= {"alerts": {"in": {"line": "door", "cooldown": 20}}}
                for way, checkout in checkouts.items():
                    if checkout:
                        print(f"{number} cameras, {way}: ", end="", flush=True)
                        watch_with(checkout, __file__, settings | (own if way == "now" else {}))


if __name__ == "__main__":
    watch(json.loads(sys.argv[2])) if sys.argv[1:2] == ["--watch"] else main()
