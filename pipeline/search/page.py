"""Moments as one HTML page of thumbnails and clips, with no script and nothing to fetch."""

import base64
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from html import escape
from pathlib import Path
from urllib.parse import quote

from pipeline.outputs.files import whole_file
from pipeline.render.figures import clock_time
from pipeline.runtime.host import core_count
from pipeline.search.moments import Moment
from pipeline.search.previews import clip, start_in_a_browser, thumbnail

# These play at a click anywhere, and others by their button. A browser has only so many players.
_MOST_PRELOADED = 60
_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { background: #101317; color: #e9edf2; font: 15px/1.4 system-ui, sans-serif; margin: 16px;
  overflow-wrap: anywhere; }
h1 { font-size: 20px; margin: 0; }
p, small { color: #9aa6b4; }
main { display: grid; gap: 12px; grid-template-columns: repeat(auto-fill, minmax(280px, 1fr)); }
[role="alert"] { background: #5a1e1b; border-radius: 6px; color: inherit; padding: 8px 12px; }
main > * { background: #1b2027; border-radius: 6px; color: inherit; overflow: hidden;
  padding-bottom: 8px; text-decoration: none; }
a:hover, a:focus { outline: 2px solid #6cb6ff; }
img, video { aspect-ratio: 16 / 9; background: #000; display: block; margin-bottom: 6px;
  object-fit: contain; width: 100%; }
video:not(:hover, :focus)::-webkit-media-controls { opacity: 0; }
b, small { display: block; padding: 0 10px; }
"""


def write_page(
    page: str,
    query: str,
    summary: str,
    warnings: Sequence[str],
    moments: Sequence[Moment],
    paths: Mapping[str, str],
    advance: Callable[[], None],
) -> None:
    """`warnings` say what was not searched, and `paths` has the file of each video."""
    alerts = "".join(f'<p role="alert">{escape(warning)}</p>' for warning in warnings)
    head = (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{escape(query)}</title><style>{_STYLE}</style>"
        f"<h1>{escape(query)}</h1>{alerts}<p>{escape(summary)}</p>\n<main>\n"
    )
    with whole_file(page) as file:
        file.write(head.encode(errors="replace"))
        for card in _cards(moments, paths, Path(page).parent):
            file.write(card.encode(errors="replace"))
            advance()
        file.write(b"</main></html>\n")


def span_of(moment: Moment) -> str:
    start, end = clock_time(moment.start), clock_time(moment.end)
    return start if start == end else f"{start} to {end}"


def _cards(moments: Sequence[Moment], paths: Mapping[str, str], folder: Path) -> Iterator[str]:
    """Links are relative, so a folder can be moved whole."""
    start_of = cache(start_in_a_browser)

    def card(rank: int, moment: Moment) -> str:
        path, is_video = paths.get(moment.stream, moment.stream), moment.stream in paths
        place = f"{moment.stream}, {span_of(moment)}" if is_video else moment.stream
        text = f"<b>{escape(moment.label)} {moment.score:.2f}</b><small>{escape(place)}</small>"
        picture = _data("image/jpeg", thumbnail(moment, path, is_video=is_video))
        link = quote(os.fsencode(Path(os.path.relpath(path, folder)).as_posix()))
        if is_video:
            if (start := start_of(path)) is None:
                video = f'poster="{picture}" src="{_data("video/mp4", clip(moment, path))}"'
                preload = "metadata" if rank < _MOST_PRELOADED else "none"
                return f'<div><video controls preload="{preload}" {video}></video>{text}</div>\n'
            link += f"#t={round(start + moment.time, 3)}"
        return f'<a href="./{link}"><img src="{picture}" alt="">{text}</a>\n'

    with ThreadPoolExecutor(core_count()) as pool:
        yield from pool.map(card, range(len(moments)), moments)


def _data(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
