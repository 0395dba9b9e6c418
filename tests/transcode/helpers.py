"""Results that are written by hand, and commands that have to succeed or be refused."""

import json

from tests.helpers import media
from tests.helpers.command import pipeline


def line(index, *boxes, stream="a.mp4", **more):
    """A box is its corners, or a whole entry."""
    found = [one if isinstance(one, dict) else {"box": one, "label": "red"} for one in boxes]
    place = {"stream": stream, "frame": index, "time": index / 10}
    return place | {"width": media.WIDTH, "height": media.HEIGHT, "detections": found} | more


def write_lines(path, lines):
    path.write_text("".join(f"{json.dumps(one)}\n" for one in lines))
    return path


def succeed(*arguments, status=0):
    run = pipeline(*arguments)
    assert run.returncode == status, run.stderr
    return run.stderr


def pictures(path):
    return [picture.astype(int) for _, picture in media.read_video(path)]
