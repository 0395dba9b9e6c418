"""A profile in words and tables: the same on the terminal and on the page."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pipeline.profiling.compare import describe
from pipeline.profiling.diagnosis import Profile

_FOR_EACH_FRAME = ("decode", "upload", "encode")
_QUEUES = {
    "buffers": "decode, for a free buffer",
    "recorder": "decode, for the encoder",
    "lanes": "preprocess, for frames",
    "slots": "preprocess, for a free slot",
    "loaded": "infer, for a batch",
    "running": "postprocess, for a batch",
    "results": "postprocess, for the caller",
}


class Section(NamedTuple):
    """One table of a profile."""

    title: str
    heads: list[str]
    rows: list[list[str]]
    notes: list[str]
    text_columns: int = 1  # the rest hold numbers


def headline(profile: Profile) -> str:
    return f"{rate(profile['fps'])} frames/s. Bottleneck: {profile['bottleneck']}."


def conclusions(profile: Profile) -> list[str]:
    """What was asked for comes first."""
    cameras = [_capacity(profile["cameras"])] if "cameras" in profile else []
    return [*cameras, *profile.get("comparison", {}).get("advice", ()), *profile["advice"]]


def setting(profile: Profile) -> str:
    decoders = ", ".join(
        f"{count} by {name.upper()}" for name, count in profile["decoders"].items()
    )
    return (
        f"{profile['model']} at {' and '.join(profile['input_sizes'])}, with {profile['backend']} "
        f"on {profile['device']}, in {profile['precision']}, batch {profile['batch']}. Streams "
        f"decoded: {decoders}. {profile['frames']:,} frames in {profile['seconds']:.1f} s."
    )


def sections(profile: Profile) -> Iterator[Section]:
    yield _stages(profile)
    queues = [[text, f"{profile['blocked'][queue]:.0%}"] for queue, text in _QUEUES.items()]
    yield Section("Waiting", ["Who, and for what", "Of the time"], queues, [])
    yield Section("Load", ["What", "How much"], list(_load(profile)), [])
    if "comparison" in profile:
        yield _comparison(profile["comparison"])
    if "cameras" in profile:
        yield _cameras(profile["cameras"])


def rate(fps: float | None) -> str:
    return "" if fps is None else f"{fps:,.0f}" if fps >= 100 else f"{fps:.1f}"


def _ms(times: dict[str, float] | None) -> list[str]:
    if times is None:
        return [""] * 3
    return [f"{ms:,.0f}" if ms >= 100 else f"{ms:.2f}" for ms in times.values()]


def _stages(profile: Profile) -> Section:
    rows = []
    for name, stage in profile["stages"].items():
        unit = "frame" if name in _FOR_EACH_FRAME else "batch"
        busy = "" if stage["busy"] is None else f"{stage['busy']:.0%}"
        rows.append([name, unit, *_ms(stage["host_ms"]), busy, rate(stage["ceiling_fps"])])
        if stage["gpu_ms"]:
            rows.append(["  on the GPU", unit, *_ms(stage["gpu_ms"]), "", ""])
    rows.append(["end to end", "frame", *_ms(profile["latency_ms"]), "", ""])
    heads = ["Stage", "Per", "p50 ms", "p95 ms", "p99 ms", "Busy", "Frames/s alone"]
    return Section("Stages", heads, rows, [], 2)


def _load(profile: Profile) -> Iterator[list[str]]:
    load = profile["load"]
    yield ["batch fill", f"{profile['batch_fill']:.0%} of {profile['batch']}"]
    yield ["cores", f"{load['cpu_cores']:.1f} of {load['cores']}"]
    for key, name, unit in (
        ("gpu_percent", "GPU", "%"),
        ("decoder_percent", "NVDEC", "%"),
        ("memory_mib", "memory", " MiB"),
        ("gpu_memory_mib", "GPU memory", " MiB"),
    ):
        if load[key] is not None:
            yield [name, f"{load[key]:,.0f}{unit}"]


def _comparison(comparison: dict[str, Any]) -> Section:
    measured = [row for row in comparison["rows"] if "not_run" not in row]
    rows = [
        [
            *(row["backend"], row["precision"], row["bottleneck"], str(row["batch"])),
            *(rate(row["engine_fps"]), f"{row['engine_speed_up']:.2f}×"),
            *(rate(row["fps"]), f"{row['speed_up']:.2f}×"),
            "" if row["agreement"] is None else f"{row['agreement']:.1%}",
        ]
        for row in measured
    ]
    notes = [
        f"Each row reads the same {measured[0]['frames']:,} frames, at "
        f"{' and '.join(comparison['input_sizes'])}. Engine is the model alone and Whole the run "
        "from end to end, in frames/s. Agrees is with ONNX Runtime in FP32.",
        *(
            f"Not run on {describe(r)}: {r['not_run']}"
            for r in comparison["rows"]
            if "not_run" in r
        ),
    ]
    heads = ["Backend", "In", "Limit", "Batch", "Engine", "Gain", "Whole", "Gain", "Agrees"]
    return Section("Comparison", heads, rows, notes, 3)


def _cameras(found: dict[str, Any]) -> Section:
    rows = [
        [
            "holds" if trial["holds"] else "fails",
            str(trial["cameras"]),
            "" if trial["p95_ms"] is None else f"{trial['p95_ms']:,.1f}",
            "not all began" if trial["lost"] is None else f"{trial['lost']:,}",
        ]
        for trial in sorted(found["trials"], key=lambda trial: trial["cameras"])
    ]
    return Section("Cameras", ["Trial", "Cameras", "p95 ms", "Lost"], rows, [])


def _capacity(found: dict[str, Any]) -> str:
    count = found["count"]
    verdict = (
        f"This machine holds {count or 'no'} camera{'s' * (count > 1)} of {found['rate']:g} "
        f"frames/s with no loss and a p95 delay within {found['latency_ms']:g} ms."
    )
    if count:
        return f"{verdict} Leave a margin for the network and for other programs."
    return f"{verdict} So no config is saved. Try --every, a smaller model or a longer --latency."
