"""How many cameras this machine holds at a given delay, found by playing files like cameras."""

import math
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import av
import msgspec
import yaml

from pipeline.config.options import stated, without
from pipeline.config.settings import Settings
from pipeline.config.urls import is_url, without_secrets
from pipeline.errors import InputError, reason
from pipeline.media.containers import fraction, open_video, rate_of
from pipeline.outputs.paths import NAME, is_folder
from pipeline.profiling.bench import Bench
from pipeline.profiling.diagnosis import Profile
from pipeline.profiling.measure import lost_frames
from pipeline.profiling.stopwatch import Stopwatch
from pipeline.runtime.terminal import activity
from pipeline.session.streams import MOST_CAMERAS

_SETTLING_S = 1.0
_STARTING_S, _STARTING_EACH_S = 10.0, 0.15
_PRECISION = 0.05
_HEADING = "# As many cameras"
_NOT_SAVED = ("sources", "cameras", "realtime", "max_frames", "duration", "mqtt", "token")

Trial = dict[str, Any]


def recordings(bench: Bench) -> list[tuple[str, Fraction]]:
    """The path and the rate of each source."""
    with bench.unplanned() as run:
        sources = list(run.streams.sources.values())
    videos = [source for source in sources if source.path]
    if len(videos) < len(sources):
        raise InputError(
            "--cameras plays video files like cameras. Give recordings of yours, and no camera."
        )
    if bench.settings.overlay or bench.settings.realtime:
        raise InputError("With --cameras, leave out --realtime and --overlay.")
    return [(str(video.path), video.rate) for video in videos]


def find_capacity(bench: Bench, fps: float, latency_ms: float, seconds: float) -> dict[str, Any]:
    """`fps` is the rate over files, which gives the first guess."""
    files, trials = recordings(bench), []
    rate = float(sum(rate for _, rate in files)) / len(files)

    def holds(count: int) -> bool:
        with activity(f"Trying {count} camera{'s' * (count != 1)}."):
            trial = _try(bench, [path for path, _ in files[:count]], count, seconds / 2)
        is_prompt = trial["p95_ms"] is not None and trial["p95_ms"] <= latency_ms
        trials.append(trial | {"holds": is_prompt and not trial["lost"]})
        return bool(trials[-1]["holds"])

    count = search(holds, int(0.75 * fps * bench.settings.every / rate))
    return {"count": count, "latency_ms": latency_ms, "rate": round(rate, 2), "trials": trials}


def search(holds: Callable[[int], bool], guess: int) -> int:
    """The largest count that was seen to hold, within 5% of one that was seen to fail."""
    held, failed, count = 0, math.inf, max(1, min(guess, MOST_CAMERAS))
    while True:
        held, failed = (count, failed) if holds(count) else (held, count)
        if failed - held <= max(1, _PRECISION * held) or held == MOST_CAMERAS:
            return held
        count = (
            min(held * 5 // 4 + 1, MOST_CAMERAS) if math.isinf(failed) else int(held + failed) // 2
        )


def _try(bench: Bench, paths: list[str], count: int, seconds: float) -> Trial:
    starting_s, watch = _STARTING_S + count * _STARTING_EACH_S, Stopwatch()
    with tempfile.TemporaryDirectory(prefix="pipeline-profile-") as folder:
        length_s = starting_s + 2 * _SETTLING_S + seconds
        long = [repeated(path, length_s, f"{folder}/{n}.nut") for n, path in enumerate(paths)]
        live = {"sources": tuple(islice(cycle(long), count)), "realtime": True}
        with bench.running(watch, **live, cameras=None, max_frames=None, duration=None) as pair:
            run, flow = pair
            healths = [stats.health for stats in run.streams.statistics.values()]
            ticks = flow.batches_and_ticks()

            def wait(seconds: float, until: Callable[[], bool] = lambda: False) -> bool:
                end = time.monotonic() + seconds
                for _ in ticks:
                    watch.collect()
                    if (is_met := until()) or time.monotonic() > end:
                        return is_met
                return False

            if not wait(starting_s, lambda: all(h.state == "running" for h in healths)):
                return {"cameras": count, "p95_ms": None, "lost": None}
            wait(_SETTLING_S)
            before = lost_frames(run)
            watch.open_window()
            wait(seconds)
            watch.close_window()
            lost = (lost_frames(run) - before).total()
    watch.collect()
    return {"cameras": count, "p95_ms": watch.latencies.percentile_ms(95), "lost": lost}


def repeated(path: str, seconds: float, target: str) -> str:
    """A copy of the video's packets, over and over at a steady rate, for that long."""
    try:
        with av.open(target, "w") as writer:
            count, stream = 0, None
            while True:
                reader, video = open_video(path)
                rate, time_base = rate_of(video), fraction(video.time_base) or 1
                stream, before = (
                    stream or writer.add_stream_from_template(video, opaque=True),
                    count,
                )
                with reader:
                    for packet in reader.demux(video):
                        if not packet.size or (count == before and not packet.is_keyframe):
                            continue
                        is_timed = packet.pts is not None and packet.dts is not None
                        delay = (packet.pts - packet.dts) * time_base * rate if is_timed else 0  # type: ignore[operator]
                        packet.stream, packet.time_base = stream, 1 / rate
                        packet.dts, packet.pts, packet.duration = count, count + round(delay), 1
                        writer.mux(packet)
                        count += 1
                        if count > seconds * rate:
                            return target
                if count == before:
                    raise InputError(f"{path} has no keyframe. Give another recording.")
    except (av.FFmpegError, ValueError) as error:
        raise InputError(f"{path} cannot be played in a loop: {reason(error)}.") from None


def check_replaceable(path: str) -> None:
    with suppress(OSError):
        if Path(path).is_file() and not Path(path).read_bytes().startswith(_HEADING.encode()):
            raise InputError(f"{path} exists, and was not saved by a profile. Choose another name.")


def as_config(profile: Profile, settings: Settings, files: list[str]) -> str:
    """One that `pipeline run` takes as it is, with the files standing in for cameras."""
    found = profile["cameras"]
    given = stated(without(settings, *_NOT_SAVED))
    values = {name: without_secrets(v) if isinstance(v, str) else v for name, v in given.items()}
    values |= {"device": profile["device"].split()[0], "batch": profile["batch"]}
    if profile["precision"] != "as built":
        values["precision"] = profile["precision"]
    for name in ("output", "mot"):
        path = Path(place := values.get(name, "/"))
        if not (is_url(place) or is_folder(place) or NAME in place):
            values[name] = str(path.with_stem(f"{path.stem}-{NAME}"))  # one for each camera
    urls = islice(cycle(str(Path(file).absolute()) for file in files), found["count"])
    values["cameras"] = {f"camera-{number}": {"url": url} for number, url in enumerate(urls, 1)}
    values["realtime"] = True
    plain = msgspec.json.decode(msgspec.json.encode(values))
    return (
        f"{_HEADING} of {found['rate']:g} frames/s as {profile['device']} held, with no "
        f"loss and a p95 delay within {found['latency_ms']:g} ms.\n"
        "# That leaves no margin. Put each camera's address in place of its file.\n"
    ) + yaml.safe_dump(plain, sort_keys=False, allow_unicode=True)
