"""Live and recorded video in Chromium. The number that is burnt into a frame says which it is."""

import ssl
import time
from contextlib import contextmanager
from datetime import datetime
from itertools import pairwise
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pytest

from pipeline.outputs.paths import time_stamp
from pipeline.outputs.viewers import LiveChunk
from pipeline.site.site import Site
from tests.helpers import media, numbered, servers, site
from tests.helpers.browser import chromium, log_in
from tests.helpers.http import TOKEN
from tests.helpers.numbered import next_frames, wrong_among
from tests.helpers.servers import eventually
from tests.helpers.watching import watching

pytestmark = [pytest.mark.timeout(300), pytest.mark.slow]
IS_GREY = "getComputedStyle(document.querySelector('{} canvas')).filter.includes('grayscale')"


@pytest.fixture
def camera(toy, mediamtx, numbered_clip, page):
    @contextmanager
    def show(clip=numbered_clip, **settings):
        cameras = {"a": mediamtx.publish("a", clip)}
        with watching(model=toy, cameras=cameras, serve=0, **settings) as run:
            run.more("a")
            page.visit(f"{run.video.stats()['serving']}#camera=a")
            numbered.watch(page)
            yield run

    return show


def go_to(page, moment):
    page.ask(f"location.hash = '#camera=a&at={moment:.3f}'")


def steps_of(frames):
    return [(b["number"] - a["number"]) % numbered.COUNT for a, b in pairwise(frames)]


def test_each_box_is_on_its_own_frame_live_and_recorded_through_a_reconnect(
    camera, page, mediamtx, numbered_clip, tmp_path
):
    with camera(record=tmp_path / "all", segment=2) as run:
        frames = next_frames(page, 100)
        assert not wrong_among(frames, run) and min(steps_of(frames)) == 1
        mediamtx.unpublish("a")
        page.wait_for("down", "#camera .state")
        assert page.ask(IS_GREY.format("#large")) and not page.count("#large .box")
        mediamtx.publish("a", numbered_clip)
        page.wait_for("running", "#camera .state")
        assert not wrong_among(next_frames(page, 75), run)

        first = run.frames["a"][13]  # of a GOP's middle
        [gap] = [f for f in run.frames["a"][1:] if any(e["type"] == "gap" for e in f.events)]
        go_to(page, first.utc.timestamp())
        page.wait_for("recorded video", "#camera .state")
        box = pytest.approx(first.detections.xyxy[0].tolist(), abs=2)
        eventually(lambda: media.box_in(page.ask("seen.at(-1).number")) == box)
        page.ask("seen.length = 0")
        page.click("#pause")
        eventually(lambda: page.ask("largeView.player.at") > gap.utc.timestamp() + 2.5, 120)
        frames = page.ask("seen")
        assert len(frames) > 50 and not wrong_among(frames, run)
        assert len({f.recording["file"] for f in run.frames["a"][13:] if f.utc < gap.utc}) > 1

        page.click("#go-live")
        page.wait_for("running", "#camera .state")
        assert not wrong_among(next_frames(page, 25), run)


def test_boxes_glide_between_analysed_frames_of_video_at_its_full_rate(camera, page):
    with camera(max_fps=4, on_detect=numbered.glider, track=True) as run:
        next_frames(page, 25)
        frames = [f for f in next_frames(page, 150) if 20 < f["number"] < 220 and f["boxes"]]
        analysed = {
            round(2 * frame.detections.xyxy[0, 0])
            for frame in run.frames["a"]
            if len(frame.detections)
        }
    between = [frame for frame in frames if frame["number"] not in analysed]
    errors = [abs(2 * frame["boxes"][0][0] - frame["number"]) for frame in between]
    assert len(between) > 20 and np.median(errors) < 0.3  # a box that stood would be 3 frames off


def test_sound_is_played_on_request(camera, page, tmp_path):
    clip = numbered.write(tmp_path / "a.mp4", sound={"codec": "aac", "end": 9.6})
    heard = "(video => !video.muted && video.webkitAudioDecodedByteCount)(largeView.player.video)"
    with camera(clip) as run:
        next_frames(page, 5)
        assert not page.ask(heard)
        page.click("#with-sound input")
        eventually(lambda: page.ask(heard))
        assert not wrong_among(next_frames(page, 50), run)


@pytest.mark.parametrize(
    ("why", "text"), [("codec", "cannot play the camera's codec"), ("blur", "--blur hides")]
)
def test_pictures_stand_in_for_video_that_cannot_be_shown(
    camera, page, numbered_clip, tmp_path, why, text
):
    hevc = {"x265-params": "keyint=24:log-level=none"}  # Chromium has no decoder in software
    clip = numbered.write(tmp_path / "a.mp4", hevc, "libx265") if why == "codec" else numbered_clip
    with camera(clip, blur=["red"] if why == "blur" else []):
        page.wait_for(text, "#of-the-video")
        shown = eventually(lambda: page.ask("largeView.view.picture?.frame"))
        eventually(lambda: page.ask("largeView.view.picture.frame") > shown)
        assert not page.ask("seen.length")


def test_video_and_pictures_that_stop_arriving_turn_grey_although_the_run_answers(
    camera, page, monkeypatch
):
    def assert_stops(name, held_up, place, text):
        eventually(lambda: page.count(f"{place} .box") and not page.ask(IS_GREY.format(place)))
        with monkeypatch.context() as slow:
            slow.setattr(Site, name, held_up)
            page.wait_for(text, place)
            assert page.ask(IS_GREY.format(place)) and not page.count(f"{place} .box")
        eventually(lambda: text not in page.text(place) and not page.ask(IS_GREY.format(place)))

    with camera():
        next_frames(page, 5)
        assert_stops("live", lambda *_: LiveChunk(b""), "#large", "video has stopped arriving")
        page.click("nav a", text="Cameras")
        assert_stops("preview", lambda *_: time.sleep(5.5), ".tile", "picture has stopped arriving")


def test_the_timeline_is_scrubbed_and_says_where_nothing_is_recorded(camera, page, tmp_path):
    def at():
        return page.ask("!largeView.player.isLoading && largeView.player.at")

    with camera(record=tmp_path / "all", segment=2) as run:
        start = run.more("a", 250)[0].utc.timestamp()
        go_to(page, start - 300)
        page.wait_for("Nothing was recorded at", "#of-the-video")
        assert at() == pytest.approx(run.frames["a"][0].utc.timestamp(), abs=2)
        go_to(page, start + 1)
        eventually(lambda: at() == pytest.approx(start + 1, abs=0.1))
        page.choose("#zoom", "120")
        eventually(lambda: page.ask("document.querySelector('.track .recorded').getAttribute('d')"))
        since = page.ask("largeView.timeline.since")
        page.drag(".track", *(((start + s - since) / 120, 0.7) for s in (1, 6)))
        eventually(lambda: at() == pytest.approx(start + 6, abs=0.5))
        assert page.text("#pause") == "▶ Play" and not wrong_among(page.ask("seen.slice(-1)"), run)
        assert float(page.ask("location.hash").split("at=")[1]) == pytest.approx(start + 6, abs=0.5)
        page.click("#next-alert")
        page.wait_for("There is no later alert")
        run.video.remove_camera("a")
        page.click("#pause")
        page.wait_for("The recordings end here", "#large", 90)


def test_neither_a_tap_on_the_future_nor_a_scroll_over_the_timeline_ends_live_video(
    camera, page, tmp_path
):
    with camera(record=tmp_path / "all") as run:
        page.visit(f"{run.video.stats()['serving']}?phone#camera=a", as_phone=True)
        numbered.watch(page)
        next_frames(page, 5)
        page.click(".track", at=(0.99, 0.7))
        next_frames(page, 25)
        page.drag(".track", (0.5, 0.9), (0.5, -1))
        next_frames(page, 25)
        assert page.text("#camera .state") == "running"


def test_playback_goes_on_where_the_cameras_encoding_changes(toy, page, tmp_path):
    (folder := tmp_path / "all/a").mkdir(parents=True)
    start = int(time.time()) - 600
    for place, profile in enumerate(("main", "high")):  # each reaches a little into the next
        path = folder / f"a-{time_stamp(start + place)}.mkv"
        pictures = map(numbered.picture, range(100 * place, 100 * place + 11))
        media.write_video(path, pictures, options={"profile": profile})
    with watching(model=toy, serve=0, token=TOKEN, record=folder.parent) as run:
        page.visit(f"{run.video.stats()['serving']}#camera=a&at={start}")
        log_in(page)
        numbered.watch(page)
        eventually(lambda: page.ask("seen.length"))
        page.click("#pause")
        page.wait_for("The recordings end here", "#large")
        assert page.ask("seen.at(-1).number") > 100


def test_behind_nginx_with_workers_an_alert_leads_to_its_moment_and_to_half_a_minute(
    toy, mediamtx, numbered_clip, tmp_path
):
    url = mediamtx.publish("a", numbered_clip)
    settings = {name: tmp_path / name for name in ("record", "clips", "store")}
    settings |= {"on_detect": "tests.helpers.numbered:glider", "lines": site.DOOR, "segment": 10}
    settings |= {"alerts": {"door": {"line": "door"}}, "serve": 0, "token": TOKEN, "workers": 2}
    with (
        watching(model=toy, cameras={"a": url, "b": url}, **settings) as run,
        servers.Nginx(tmp_path, run.video.stats()["serving"]) as proxy,
        chromium(tmp_path, "ignore-certificate-errors") as page,
    ):
        with pytest.raises(HTTPError, match="401") as refusal:
            trust = ssl.create_default_context(cafile=proxy.certificate)
            urlopen(f"{proxy.url}live?stream=b", context=trust)
        refusal.value.close()
        start = run.more("b", seconds=120)[0].utc.timestamp()
        page.visit(f"{proxy.url}#camera=b")
        log_in(page)
        numbered.watch(page)
        frames = [frame for frame in next_frames(page, 50) if frame["boxes"]]
        assert np.median([abs(2 * f["boxes"][0][0] - f["number"]) for f in frames]) < 0.3

        def alerts():
            started = (
                e for e in site.stored(settings["store"], "alert") if e["state"] == "started"
            )
            return [event for event in started if event["stream"] == "b"]

        eventually(lambda: time.time() > start + 35 and alerts(), 120)
        for as_phone in (False, True):
            page.visit(f"{proxy.url}?{as_phone}", as_phone=as_phone)
            page._call(
                "Page.setDownloadBehavior",
                behavior="allow",
                downloadPath=str(tmp_path / f"{as_phone}"),
            )
            numbered.watch(page)
            page.click("nav a", text="Alerts")
            eventually(lambda: page.count("#events li"))
            eventually(lambda: page.ask("!!document.querySelector('#events option[value=b]')"))
            page.choose("#events [name=stream]", "b")
            eventually(
                lambda: page.count("#events li") and not page.count("#events li [href='#camera=a']")
            )
            page.click("#events li.started a", text="Timeline")
            moment = float(eventually(lambda: page.ask("location.hash").partition("at=")[2]))
            [alert] = [
                e
                for e in alerts()
                if abs(datetime.fromisoformat(e["utc"]).timestamp() - moment) < 0.002
            ]
            frame = next(frame for frame in run.frames["b"] if frame.index == alert["frame"])
            number = round(2 * frame.detections.xyxy[0, 0])
            eventually(lambda number=number: page.ask("seen.at(-1)?.number") == number)
            page.wait_for("crossed door", "#timeline output")
            assert page.count("#large polygon.line") == 1
            assert page.ask("document.documentElement.scrollWidth <= innerWidth")
            page.click("#export")
            page.click("#exporting .main")
            [file] = eventually(lambda own=tmp_path / f"{as_phone}": list(own.glob("b *.mp4")), 60)
            shown = [numbered.number_in(picture) for _, picture in media.read_video(file)]
            assert 29 < len(shown) / numbered.RATE < 32.5
            assert {(b - a) % numbered.COUNT for a, b in pairwise(shown[:-2])} == {1}
        assert not [problem for problem in page.problems if "exceptionDetails" in problem]
    requests = [line.split('"')[1] for line in (tmp_path / "access.log").read_text().splitlines()]
    assert all(" /cameras/" in line and TOKEN not in line for line in requests)
