"""Clips, in whatever order packets, reconnects, alerts and the writer's turns come."""

import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import av
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pipeline.media.stream_copy import StreamCopy
from pipeline.outputs.recording import router
from pipeline.outputs.recording.clips import Span
from pipeline.outputs.recording.folder import RecordingFolder
from pipeline.outputs.recording.writer import RecordingWriter
from tests.helpers import media


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """A stream and its packets, all different, with a keyframe in every five."""
    noise = np.random.default_rng(0).integers(0, 255, (200, 32, 32, 3), np.uint8)
    path = tmp_path_factory.mktemp("noise") / "a.mp4"
    media.write_video(path, noise, options={"g": "5", "bf": "0", "sc_threshold": "0"})
    with av.open(path) as container:
        yield container.streams.video[0], [p for p in container.demux() if p.size]


def play(video, story):
    """Whether each alert's clip shows its frame at the stated time, and the number of faults."""
    stream, packets = video
    sent, alerts, waiting = [], [], 0
    clock = SimpleNamespace(monotonic=lambda: sent[-1][0])
    with tempfile.TemporaryDirectory() as folder, patch.object(router, "time", clock):
        shelf = RecordingFolder(folder, "clip", None)
        writer = RecordingWriter(None, 60, shelf, Span(1, 1))
        own = writer.add_camera("door", "door")
        for step in ["connect", *story.split()]:
            if step == "connect":
                add = own.tap(take := StreamCopy(stream, None, has_timestamps=True))
            elif step == "write":
                own.write(is_over=False)
            elif step == "alert":  # for the oldest frame that has had no result
                arrived, payload = sent[min(waiting, len(sent) - 1)]
                alerts.append((own.clips.ask(arrived, 0), payload))
            elif step == "results":
                waiting = len(sent)
            elif step == "gop":
                for packet in packets[len(sent) :][:5]:
                    sent.append((1000 + len(sent) / 10, bytes(packet)))
                    add(take.copy(packet, sent[-1][0]))
        own.write(is_over=True)
        shown = [
            (path := Path(folder, alert["clip"])).exists()
            and media.payloads(path)[round(10 * alert["clip_time"])] == payload
            for alert, payload in alerts
        ]
    return shown, writer.health[shelf].errors


STEPS = st.sampled_from(["gop", "connect", "write", "alert", "results"])


@given(st.lists(STEPS, max_size=16).map(" ".join))
@example("gop connect gop write alert")  # late, and the run ends at once
@example("gop write results connect gop alert")  # before the writer knows of the reconnect
@example("gop alert results connect gop alert")  # near enough to share a clip
@example("gop connect gop write alert results alert")
@example("gop connect gop connect gop write alert write")  # a camera that keeps failing
def test_every_alerts_clip_shows_its_frame(video, story):
    shown, faults = play(video, f"gop {story} alert")
    assert all(shown) and not faults


@pytest.mark.parametrize("between", ["", "connect"])
def test_an_alert_whose_video_is_gone_is_reported(video, between):
    assert play(video, f"gop {between} {'gop write ' * 35} alert") == ([False], 1)
