"""The report, as Prometheus metrics."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

_COUNTERS = {
    "decoded": ("frames_decoded", "Taken from the decoder."),
    "delivered": ("frames_delivered", "Analysed."),
    "skipped": ("frames_skipped", "Left out as asked."),
    "dropped": ("frames_dropped", "Decoded, and not analysed in time."),
    "undecoded": ("frames_undecoded", "Passed over by a decoder that was behind."),
    "unrecorded": ("frames_unrecorded", "Left out of the video by an encoder that was behind."),
    "errors": ("errors", "Faults of the source."),
    "reconnects": ("reconnects", "Returns after a gap."),
    "gap_seconds": ("gap_seconds", "Time without pictures."),
}


def metrics_text(report: dict[str, Any]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Report(report))
    return generate_latest(registry)


class _Report(Collector):
    """One report, as a collector."""

    def __init__(self, report: dict[str, Any]) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        streams = self._report["streams"]
        for key, (name, meaning) in _COUNTERS.items():
            counter = CounterMetricFamily(f"pipeline_{name}", meaning, labels=["stream"])
            for stream in streams:
                counter.add_metric([stream["name"]], stream[key])
            yield counter
        up = GaugeMetricFamily("pipeline_stream_up", "1 while pictures come.", labels=["stream"])
        latency = GaugeMetricFamily(
            "pipeline_latency_seconds", "Of the whole run.", labels=["stream", "percentile"]
        )
        recent = GaugeMetricFamily(
            "pipeline_recent_latency_seconds", "Of the last few frames.", labels=["stream"]
        )
        for stream in streams:
            up.add_metric([stream["name"]], stream["state"] == "running")
            if stream["delivered"]:
                recent.add_metric([stream["name"]], stream["recent_latency_ms"] / 1000)
                for percentile, milliseconds in stream["latency_ms"].items():
                    latency.add_metric([stream["name"], percentile[1:]], milliseconds / 1000)
        yield from (up, latency, recent)
        yield from _counts(streams)
        stuck = bool(self._report["stuck"])
        yield GaugeMetricFamily("pipeline_stuck", "1 while work is at a halt.", stuck)
        yield from _outputs(self._report["outputs"])
        if mqtt := self._report.get("mqtt"):
            yield CounterMetricFamily("pipeline_mqtt_sent", "Acknowledged.", mqtt["sent"])
            yield CounterMetricFamily("pipeline_mqtt_lost", "Given up.", mqtt["lost"])


def _outputs(outputs: list[dict[str, Any]]) -> Iterator[Metric]:
    up = GaugeMetricFamily("pipeline_output_up", "1 unless it has a fault.", labels=["output"])
    errors = CounterMetricFamily("pipeline_output_errors", "Faults.", labels=["output"])
    for output in outputs:
        up.add_metric([output["name"]], output["fault"] is None)
        errors.add_metric([output["name"]], output["errors"])
    yield from (up, errors) if outputs else ()


def _counts(streams: list[dict[str, Any]]) -> Iterator[Metric]:
    tracks = CounterMetricFamily("pipeline_tracks", "Ids given out.", labels=["stream"])
    by_line, by_zone = ["stream", "line", "direction"], ["stream", "zone"]
    crossings = CounterMetricFamily("pipeline_line_crossings", "Of tracks.", labels=by_line)
    zones: dict[str, GaugeMetricFamily | CounterMetricFamily] = {
        "inside": GaugeMetricFamily("pipeline_zone_inside", "Tracks now.", labels=by_zone),
        "entered": CounterMetricFamily("pipeline_zone_entered", "Tracks.", labels=by_zone),
        "left": CounterMetricFamily("pipeline_zone_left", "Tracks.", labels=by_zone),
        "dwell": CounterMetricFamily(
            "pipeline_zone_dwell_seconds", "Of all stays, open ones too.", labels=by_zone
        ),
    }
    for stream in (stream for stream in streams if "tracks" in stream):
        tracks.add_metric([stream["name"]], stream["tracks"])
        for name, totals in stream.get("counts", {}).items():
            for key, value in totals.items():
                if key in zones:
                    zones[key].add_metric([stream["name"], name], value)
                else:
                    crossings.add_metric([stream["name"], name, key], value)
    yield from (family for family in (tracks, crossings, *zones.values()) if family.samples)
