"""Moments as one HTML page of thumbnails, with no script and nothing to fetch."""

import base64
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from html import escape
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

from pipeline.core.detections import Detections
from pipeline.core.pictures import RGB, Size
from pipeline.core.protocols import TIME_SLACK_S
from pipeline.core.results import Frame
from pipeline.errors import SourceError
from pipeline.render.figures import clock_time
from pipeline.render.painter import Painter
from pipeline.render.style import Style
from pipeline.runtime.host import core_count
from pipeline.search.moments import Moment
from pipeline.sources.discover import FileSource
from pipeline.sources.file.video import VideoFile
from pipeline.sources.images import Images

_THUMBNAIL = Size(480, 480)
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { background: #101317; color: #e9edf2; font: 15px/1.4 system-ui, sans-serif; margin: 16px;
  overflow-wrap: anywhere; }
h1 { font-size: 20px; margin: 0; }
p, small { color: #9aa6b4; }
main { display: grid; gap: 12px; grid-template-columns: repeat(auto-fill, minmax(280px, 1fr)); }
a { background: #1b2027; border-radius: 6px; color: inherit; overflow: hidden; padding-bottom: 8px;
  text-decoration: none; }
a:hover, a:focus { outline: 2px solid #6cb6ff; }
img { aspect-ratio: 16 / 9; background: #000; display: block; margin-bottom: 6px;
  object-fit: contain; width: 100%; }
b, small { display: block; padding: 0 10px; }
"""


def page_of(
    query: str, summary: str, moments: Sequence[Moment], paths: Mapping[str, str], page: str
) -> bytes:
    """`paths` has the file of each video. Links are relative, so a folder can be moved whole."""

    def card(moment: Moment) -> str:
        path = paths.get(moment.stream, moment.stream)
        link = quote(os.fsencode(Path(os.path.relpath(path, Path(page).parent)).as_posix()))
        is_video = moment.stream in paths
        place = f"{moment.stream}, {span_of(moment)}" if is_video else moment.stream
        picture = base64.b64encode(_thumbnail(moment, path, is_video=is_video)).decode()
        return (
            f'<a href="./{link}{f"#t={moment.time}" * is_video}">'
            f'<img src="data:image/jpeg;base64,{picture}" alt="">'
            f"<b>{escape(moment.label)} {moment.score:.2f}</b><small>{escape(place)}</small></a>"
        )

    with ThreadPoolExecutor(core_count()) as pool:
        cards = "\n".join(pool.map(card, moments))
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{escape(query)}</title><style>{_STYLE}</style>"
        f"<h1>{escape(query)}</h1><p>{escape(summary)}</p>\n<main>\n{cards}\n</main></html>\n"
    ).encode(errors="replace")


def span_of(moment: Moment) -> str:
    start, end = clock_time(moment.start), clock_time(moment.end)
    return start if start == end else f"{start} to {end}"


def _thumbnail(moment: Moment, path: str, *, is_video: bool) -> bytes:
    """Empty if the file can no longer be read."""
    with suppress(SourceError):
        source: FileSource = VideoFile(path, path) if is_video else Images([path], path)
        source.seek(max(0, moment.time - TIME_SLACK_S))
        with closing(source.pictures(lambda _: None)) as pictures:
            for picture in pictures:
                size = picture.layout.size
                small = cv2.resize(
                    picture.snapshot()(), size.within(_THUMBNAIL), interpolation=cv2.INTER_AREA
                )
                found = Detections([moment.box], [moment.score], [0], labels=[moment.label])
                Painter(RGB, Style(parts=frozenset({"boxes"}))).paint_bgr(
                    np.asarray(small, np.uint8), Frame("", 0, 0, *size, found)
                )
                return cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes()
    return b""
