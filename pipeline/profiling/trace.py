"""Chrome's trace format, which Perfetto opens."""

from collections.abc import Sequence
from typing import Any

from pipeline.profiling.stopwatch import Span

_HOST, _GPU = 1, 2


def trace_of(spans: Sequence[Span]) -> dict[str, Any]:
    origin = min(span.start for span in spans)
    places = {(_GPU if span.is_on_gpu else _HOST, *span.place) for span in spans}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": process, "tid": 0, "args": {"name": name}}
        for process, name in ((_HOST, "Host"), (_GPU, "GPU"))
        if any(place[0] == process for place in places)
    ]
    events += [
        {"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": {"name": name}}
        for process, name, thread in sorted(places)
    ]
    events += [
        {
            "ph": "X",
            "name": "encode" if span.stage == "record" else span.stage,
            "pid": _GPU if span.is_on_gpu else _HOST,
            "tid": span.place[1],
            "ts": (start := round(1e6 * (span.start - origin))),
            "dur": round(1e6 * (span.end - origin)) - start,
            "args": {"frames": span.frames},
        }
        for span in sorted(spans, key=lambda span: span.start)
    ]
    return {"traceEvents": events, "displayTimeUnit": "ms"}
