"""Video with each frame's number burnt in, and a watch on what the page shows of it."""

import threading
import time
from contextlib import contextmanager
from itertools import count

import av
import numpy as np

from pipeline import Detections
from tests.helpers import media
from tests.helpers.servers import eventually

COUNT, RATE, BITS = 240, 25, 8
HEIGHT = media.HEIGHT + media.CELL
B_FRAMES = {"bf": "3", "b_strategy": "0", "g": "24", "sc_threshold": "0"}

# At each repaint: the number in the picture, and the boxes over it in the camera's pixels.
_WATCH = f"""{{
  window.seen = [];
  const look = () => {{
    const canvas = document.querySelector("#large canvas"), {{width, height}} = canvas;
    requestAnimationFrame(look);
    if (!width || !largeView.view.isVideo || largeView.view.picture?.frame >= 0) return;
    const row = canvas.getContext("2d").getImageData(0, height * 0.93, width, 1).data;
    let number = 0;
    for (let bit = 0; bit < {BITS}; bit++)
      number |= (row[4 * Math.floor((bit + 0.5) * width / {BITS})] > 100) << bit;
    const scale = {media.WIDTH} / canvas.getBoundingClientRect().width;
    const boxes = [...document.querySelectorAll("#large .box")].map(({{points}}) =>
      [points[0].x, points[0].y, points[2].x, points[2].y].map(value => value * scale));
    if (number !== seen.at(-1)?.number) seen.push({{number, boxes, at: Date.now() / 1000}});
  }};
  look();
}}"""


def picture(number):
    """`media.scene`, whose square jumps with every frame, above the number in binary."""
    bits = np.uint8([200 * (number >> bit & 1) for bit in range(BITS)]).repeat(media.CELL)
    strip = np.broadcast_to(bits[:, None], (media.CELL, media.WIDTH, 3))
    return np.vstack([media.scene(number), strip])


def number_in(image):
    row = image[int(0.93 * len(image)), :, 0]
    return sum(int(row[int((b + 0.5) * len(row) / BITS)] > 100) << b for b in range(BITS))


def write(path, options=B_FRAMES, codec="libx264", **more):
    times = [1000 // RATE * number for number in range(COUNT)]
    pictures = map(picture, range(COUNT))
    return media.write_video(path, pictures, codec, times_ms=times, options=options, **more)


@contextmanager
def publishing(clip, url):
    """Sends it over RTSP in a loop, without FFmpeg's programs. Gives when each number last left."""
    sent, stop = {}, threading.Event()

    def publish():
        with av.open(clip) as source, av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as to:
            video = source.streams.video[0]
            stream, step = to.add_stream_from_template(video), 1 / (RATE * video.time_base)
            packets = [(bytes(p), p.pts, p.dts, p.is_keyframe) for p in source.demux() if p.size]
            start = time.monotonic()
            for index in count():
                if stop.wait(max(0, start + index / RATE - time.monotonic())):
                    return
                content, pts, dts, is_keyframe = packets[index % COUNT]
                packet, shift = av.Packet(content), round(index // COUNT * COUNT * step)
                packet.stream, packet.time_base = stream, video.time_base
                packet.pts, packet.dts, packet.is_keyframe = pts + shift, dts + shift, is_keyframe
                sent[round(pts / step)] = time.time()
                to.mux(packet)

    (thread := threading.Thread(target=publish)).start()
    try:
        yield sent
    finally:
        stop.set()
        thread.join()


def glider(frame):
    """An `on_detect`: a box whose left edge is half of the frame's number."""
    left = number_in(frame.image()) / 2
    return Detections([[left, 40, left + 100, 150]], confidence=[0.9], class_id=[0])


def watch(page):
    page.ask(_WATCH)


def next_frames(page, count, seconds=60):
    """Those that the page shows from now on."""
    page.ask("seen.splice(0, seen.length - 1), window.known = seen.length")
    try:
        eventually(lambda: page.ask("seen.length - known") >= count, seconds)
    except AssertionError:
        raise AssertionError(f"Too few frames: {page.text()!r}. {page.problems}") from None
    return page.ask("seen.slice(known)")


def wrong_among(frames, run, stream="a"):
    """Those whose box is not on their square. A busy machine may have left some unanalysed."""
    analysed = {}
    for frame in list(run.frames[stream]):
        analysed[frame.index] = frame
    unanalysed = max(analysed) + 1 - len(analysed)
    wrong = [
        frame
        for frame in frames
        if len(frame["boxes"]) != 1
        or not np.allclose(frame["boxes"][0], media.box_in(frame["number"]), atol=2)
    ]
    return wrong[unanalysed:]
