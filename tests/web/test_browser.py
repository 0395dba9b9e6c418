"""In headless Chromium: the annotated video, and the live page."""

import re
from functools import partial
from http.server import SimpleHTTPRequestHandler

import numpy as np
import pytest

from pipeline import Pipeline
from tests.helpers import media, servers
from tests.helpers.browser import chromium
from tests.helpers.servers import MARKER, assert_no_secret, eventually
from tests.helpers.watching import watching

PLAYER = """<video src="out.mp4" muted autoplay></video><script>
const video = document.querySelector("video");
video.onerror = () => window.result = {error: video.error.message};
video.onended = () => {
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext("2d");
  canvas.drawImage(video, 0, 0);
  window.result = {
    duration: video.duration,
    size: [video.videoWidth, video.videoHeight],
    colour: [...canvas.getImageData(200, 150, 1, 1).data.slice(0, 3)],
    sound: video.webkitAudioDecodedByteCount > 0,
  };
};
</script>"""
TILES = """Object.fromEntries([...document.querySelectorAll("main article")].map(tile => [
  tile.querySelector("h2").textContent,
  {
    ...Object.fromEntries(["state", "notice", "rate", "delay", "counts", "pointer"].map(
      part => [part, tile.querySelector("." + part).textContent])),
    picture: tile.querySelector("canvas").toDataURL(),
    width: tile.querySelector("canvas").width,
  },
]))"""
POINT_AT_THE_MIDDLE = """{
  const view = document.querySelector("main .view");
  const {x, y, width, height} = view.getBoundingClientRect();
  const at = {clientX: x + width / 2, clientY: y + height / 2};
  view.dispatchEvent(new PointerEvent("pointermove", at));
}"""


def test_chromium_plays_it_to_the_end_in_its_colours(toy, tmp_path):
    scenes = [np.maximum(media.scene(i), np.uint8([120, 90, 40])) for i in range(20)]
    camera = {"sound": {"codec": "pcm_mulaw", "rate": 8000}, "color_range": "JPEG"}
    source = media.write_video(tmp_path / "a.mov", scenes, colorspace="ITU709", **camera)
    Pipeline(source, toy, output=tmp_path / "out.mp4").run()
    (tmp_path / "index.html").write_text(PLAYER)
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with servers.http_server(files) as host, chromium(tmp_path) as page:
        page.visit(f"http://{host}/")
        assert eventually(lambda: page.ask("window.result"), 90) == {
            "duration": pytest.approx(2, abs=0.05),
            "size": [media.WIDTH, media.HEIGHT],
            "colour": pytest.approx([120, 90, 40], abs=14),  # it converts BT.709's curve to sRGB's
            "sound": True,
        }


def test_the_page_shows_every_stream_and_keeps_names_as_text(toy, mediamtx, camera_clip, tmp_path):
    name = "<img src=x onerror=\"document.title='x'\"> & é/#?"
    cameras = {name: mediamtx.publish("a", camera_clip), "gone": mediamtx.url("b")}
    zones = {"<b>all": [[0, 0], [1, 0], [1, 1], [0, 1]]}
    with (
        watching(model=toy, cameras=cameras, zones=zones, serve=0) as run,
        chromium(tmp_path) as page,
    ):
        page.visit(run.video.stats()["serving"])
        first = eventually(lambda: (t := page.ask(TILES).get(name)) and t["width"] and t, 60)
        assert (first["state"], first["width"]) == ("running", media.WIDTH)
        eventually(lambda: page.ask(TILES)[name]["picture"] != first["picture"])
        eventually(lambda: page.ask(TILES)[name]["rate"] in ("9.8", "9.9", "10", "10.1", "10.2"))
        tiles = page.ask(TILES)
        assert tiles[name]["delay"].isdigit()
        assert re.fullmatch(r"<b>all: \d+ inside, [1-9]\d* in all", tiles[name]["counts"])
        page.ask(POINT_AT_THE_MIDDLE)
        assert page.ask(TILES)[name]["pointer"] == "[128, 96]  or  [0.500, 0.500]"
        assert tiles["gone"]["state"] == "down" and "no stream at that" in tiles["gone"]["notice"]
        assert page.ask("[document.title, document.images.length]") == ["pipeline", 0]
        assert_no_secret(page.ask("document.body.innerText"))
        assert not page.problems
        run.video.close()
        eventually(lambda: "No answer" in page.ask("document.body.innerText"))


def test_the_page_adds_and_removes_cameras_with_the_token(toy, mediamtx, camera_clip, tmp_path):
    mediamtx.publish("a", camera_clip)
    url = f"rtsp://127.0.0.1:{mediamtx.rtsp}/a"

    def submit(dialog, **values):
        eventually(lambda: page.ask(f"document.querySelector('{dialog}').open"))
        for key, value in values.items():
            page.ask(f"document.querySelector('{dialog} [name={key}]').value = '{value}'")
        page.ask(f"document.querySelector('{dialog} form').requestSubmit()")

    with watching(model=toy, serve=0, token="sesame") as run, chromium(tmp_path) as page:
        page.visit(run.video.stats()["serving"])
        eventually(lambda: "No streams yet" in (page.ask("document.body?.innerText") or ""), 60)
        page.ask("document.querySelector('#add').click()")
        submit("#new-camera", name="a/b", url=url, user="viewer", password=MARKER)
        submit("#login", token="sesame")
        eventually(lambda: page.ask(TILES).get("a/b", {}).get("width"))
        page.ask("window.confirm = () => true; document.querySelector('main .remove').click()")
        eventually(lambda: not page.ask(TILES))
        assert run.ledger("a/b")["state"] == "removed"
