"""What the counters that are always on cost for a frame, against the time that a frame takes.

python -m benchmarks.counters CLIP MODEL

They are timed by themselves, since two whole runs differ by more than they cost.
"""

import sys
import timeit
from types import SimpleNamespace

from pipeline import Pipeline
from pipeline.runtime.meter import Meter
from pipeline.runtime.queues import WaitTimer
from pipeline.runtime.statistics import StreamStatistics

_CALLS = 20_000


def main(clip: str, model: str, streams: str = "1") -> None:
    stats = Pipeline([clip] * int(streams), model).run()
    stats, meter, waits = StreamStatistics("a"), Meter(), WaitTimer()
    at_once = SimpleNamespace(wait=bool)

    def for_a_frame() -> None:
        stats.enter()
        stats.deliver(0.01)

    def for_a_batch() -> None:
        for step in ("preprocess", "infer", "postprocess", "sink"):
            with meter.span(step):
                waits.wait(at_once)

    frame_s, batch_s = (
        min(timeit.repeat(count, number=_CALLS, repeat=5)) / _CALLS
        for count in (for_a_frame, for_a_batch)
    )
    each_s = frame_s + batch_s / stats["batch"]
    print(
        f"{1e6 * each_s:.2f} µs for a frame: {each_s * stats['fps']:.2%} of the time, "
        f"at {stats['fps']:,.0f} frames/s on {stats['device']}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
