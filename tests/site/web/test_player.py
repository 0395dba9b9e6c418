"""The dialog that shows an alert's picture and clip."""

import json
import threading

import pytest

from pipeline.core import events
from pipeline.render.alert_picture import AlertPicture
from tests.helpers import media
from tests.helpers.servers import eventually
from tests.helpers.watching import scene_of, watching

VIDEO, PICTURE = (f"document.querySelector('#player {tag}')" for tag in ("video", "img"))
# Which `media.scene` the video shows: the place of its one bright cell.
SCENE = f"""{{
  const cells = new OffscreenCanvas(8, 6).getContext("2d");
  cells.drawImage({VIDEO}, 0, 0, 8, 6);
  const values = cells.getImageData(0, 0, 8, 6).data.filter((_, at) => at % 4 < 3);
  Math.floor(values.indexOf(Math.max(...values)) / 3);
}}"""


def alerting_at(*numbers):
    """An `on_frame` that starts an alert on each of these analysed frames."""
    seen = []

    def on_frame(frame):
        seen.append(None)
        if len(seen) in numbers:
            frame.events = [*frame.events, events.alert(f"a{len(seen)}", "started")]

    return on_frame


def alerts_of(run, count):
    def found():
        own = [(f, e) for f in list(run.frames["a"]) for e in f.events if e["type"] == "alert"]
        return len(own) >= count and own

    return eventually(found)


def open_alert(page, alert):
    page.ask(f"void play({json.dumps(alert | {'stream': 'a'})}, 'An alert')")


def visit(page, run):
    page.visit(run.video.stats()["serving"])
    eventually(lambda: page.ask("run.status") == "live")
    page.ask(f"void ({VIDEO}.play = async () => {{}})")  # so that it stays where it has opened


@pytest.mark.slow
def test_each_alert_of_a_shared_clip_opens_at_its_own_frame(toy, mediamtx, page, tmp_path):
    options = {"g": "8", "bf": "2", "b_strategy": "0", "sc_threshold": "0"}
    source = media.write_video(tmp_path / "a.mp4", map(media.scene, range(48)), options=options)
    settings = {"clips": tmp_path / "clips", "clip_after": 1, "record": tmp_path / "record"}
    cameras, on_frame = {"a": mediamtx.publish("a", source)}, alerting_at(12, 19, 25)
    with watching(model=toy, cameras=cameras, on_frame=on_frame, serve=0, **settings) as run:
        visit(page, run)
        alerts = alerts_of(run, 3)
        assert len({alert["clip"] for _, alert in alerts}) == 1
        for frame, alert in alerts:
            open_alert(page, alert)
            eventually(lambda: page.count("#player video") and not page.ask(f"{VIDEO}.seeking"))
            eventually(lambda frame=frame: page.ask(SCENE) == scene_of(frame))
            page.click("#player button", text="Close")

        has_recordings = "Object.assign(run.about, {has_recordings: true})"
        page.ask(f"{has_recordings}; void play({json.dumps(alert | {'stream': 'a'})}, '')")
        page.click("#player a", text="Open in the timeline")
        eventually(lambda: not page.count("#player"))
        camera, at = page.ask("location.hash").split("&at=")
        assert camera == "#camera=a" and float(at) == pytest.approx(frame.utc.timestamp(), abs=2e-3)


@pytest.mark.slow
def test_a_slow_first_picture_comes_late_and_cuts_no_clip(
    toy, mediamtx, camera_clip, page, tmp_path, monkeypatch
):
    released, real = threading.Event(), AlertPicture.jpeg
    monkeypatch.setattr(AlertPicture, "jpeg", lambda *own: released.wait(60) and real(*own))
    settings = {"clips": tmp_path / "clips", "clip_after": 2, "on_frame": alerting_at(5)}
    cameras = {"a": mediamtx.publish("a", camera_clip)}
    with watching(model=toy, cameras=cameras, serve=0, **settings) as run:
        try:
            visit(page, run)
            [(_, alert)] = alerts_of(run, 1)
            page.click("nav a", text="Alerts")
            page.click("#events .clip")
            eventually(lambda: page.count("#player video"))
            assert page.ask(f"{VIDEO}.duration") - alert["clip_time"] > 1.5
            assert "timeline" not in page.text("#player")  # nothing is recorded
        finally:
            released.set()
        page.click("#player button", text="Show the picture")
        eventually(lambda: page.ask(f"{PICTURE}.naturalWidth") == media.WIDTH)
        assert (page.count("#player img"), page.count("#player video")) == (1, 0)
