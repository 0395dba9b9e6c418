"""What open pages cost a run.

python -m benchmarks.page CLIP MODEL [--streams 8] [--pages 3]

Copies of the clip play as cameras. Each page is a thread in another process that asks what the
real one does: the overview each second, and a picture of each tile up to eight times a second.
Browsers are left out, as they would run on other machines.
"""

import argparse
import json
import statistics
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from multiprocessing import get_context
from urllib.parse import urlsplit

from pipeline import Pipeline

_ROUNDS, _ROUND_S = 5, 6


def look(url: str, names: list[str], pages: int) -> None:
    def follow(paths: list[str], period_s: float) -> None:
        seen = dict.fromkeys(paths, -1)
        with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
            while True:
                due = time.monotonic() + period_s
                for path in paths:
                    connection.request("GET", f"{path}&after={seen[path]}")
                    if body := connection.getresponse().read():
                        seen[path] = json.loads(body).get("frame", -1)
                time.sleep(max(0, due - time.monotonic()))

    tiles = [f"/picture?stream={name}&width=320" for name in names]
    for _ in range(pages):
        threading.Thread(target=follow, args=(["/overview?"], 1)).start()
        threading.Thread(target=follow, args=(tiles, max(0.125, 0.05 * len(tiles)))).start()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip")
    parser.add_argument("model")
    parser.add_argument("--streams", type=int, default=8)
    parser.add_argument("--pages", type=int, default=3)
    parser.add_argument("--max-fps", type=float, help="to leave cores to spare on a small machine")
    given = parser.parse_args()
    cameras = {f"camera{number}": given.clip for number in range(given.streams)}
    settings = {"realtime": True, "track": True, "serve": 0, "max_fps": given.max_fps}
    with Pipeline(model=given.model, cameras=cameras, **settings) as video:
        threading.Thread(target=video.run, daemon=True).start()

        def measure() -> tuple[float, float]:
            time.sleep(1)
            marks = []
            for wait_s in (_ROUND_S, 0):
                frames = sum(stream["delivered"] for stream in video.stats()["streams"])
                marks.append((frames, time.process_time(), time.monotonic()))
                time.sleep(wait_s)
            frames, busy, seconds = (b - a for a, b in zip(*marks, strict=True))
            return frames / seconds, busy / seconds

        rounds = []
        for _ in range(_ROUNDS):
            time.sleep(2)  # until the last pages' interest has run out
            alone, values = measure(), (video.stats()["serving"], list(cameras), given.pages)
            pages = get_context("spawn").Process(target=look, args=values)
            pages.start()
            time.sleep(1)
            rounds.append((*alone, *measure()))
            pages.kill()
    figures = map(statistics.median, zip(*rounds, strict=True))
    print("Alone {:.1f} frames/s on {:.2f} cores; with pages {:.1f} on {:.2f}".format(*figures))


if __name__ == "__main__":
    main()
