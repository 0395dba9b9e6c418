"""Many files through the whole pipeline, against NVDEC decoding them and nothing else.

python -m benchmarks.many_streams CLIP MODEL
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.clips import as_h264, looped
from benchmarks.limits import nvdec_alone
from pipeline import Pipeline

_LINES = {"middle": [[0.5, 0], [0.5, 1]]}
_WAYS = {
    "nvdec": {"decoder": "nvdec"},
    "nvdec+tracking": {"decoder": "nvdec", "lines": _LINES},
    "auto": {},
    "auto+tracking": {"lines": _LINES},
}


def whole_pipeline(paths: list[Path], model: Path, jsonl: Path, **settings) -> float:
    """From the making of the decoders to the last JSON line. Loading the engine is left out."""
    with Pipeline(paths, model, jsonl=jsonl, **settings) as video:
        cpu_start = time.process_time()
        boxes = sum(len(batch.detections) for batch in video.batches())
    stats = video.stats()
    frames = jsonl.read_bytes().count(b"\n")
    assert frames == sum(stream["decoded"] for stream in stats["streams"])
    decoders = "/".join(sorted({stream["decoder"] for stream in stats["streams"]}))
    print(
        f"  {stats['fps']:,.0f} frames/s by {decoders} on {stats['device']}, {stats['precision']}: "
        f"{frames:,} frames, {boxes:,} boxes, "
        f"{(time.process_time() - cpu_start) / stats['seconds']:.1f} cores"
    )
    return stats["fps"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--streams", type=int, default=28)
    parser.add_argument("--loops", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ways", nargs="+", choices=_WAYS, default=list(_WAYS))
    parser.add_argument("--as-it-is", action="store_true", help="in the clip's codec, not H.264")
    arguments = parser.parse_args()
    rates = {way: [] for way in ("decode only", *arguments.ways)}
    with tempfile.TemporaryDirectory() as name:
        folder, clip = Path(name), arguments.clip
        clip = clip if arguments.as_it_is else as_h264(clip, folder / "h264.mp4")
        path = looped(clip, arguments.loops, folder / "looped.mp4")
        for _ in range(arguments.rounds):
            rates["decode only"].append(nvdec_alone(path, arguments.streams))
            for way in arguments.ways:
                paths, lines = [path] * arguments.streams, folder / "out.jsonl"
                rate = whole_pipeline(paths, arguments.model, lines, device="cuda", **_WAYS[way])
                rates[way].append(rate)
    medians = {way: statistics.median(values) for way, values in rates.items()}
    for way, rate in medians.items():
        plain = medians.get(way.removesuffix("+tracking"))
        cost = f"; tracking costs {1 - rate / plain:.1%}" if "tracking" in way and plain else ""
        print(f"{way}: {rate:,.0f} frames/s, {rate / medians['decode only']:.1%}{cost}")


if __name__ == "__main__":
    main()
