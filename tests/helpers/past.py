"""Stores with a past, and a page that looks back at them."""

from contextlib import closing, contextmanager
from datetime import UTC, datetime
from urllib.parse import parse_qsl

from pipeline.core import events
from pipeline.site.store.coverage import LONGEST_SPAN_S, Coverage, Span
from pipeline.site.store.writer import StoreWriter
from tests.helpers.servers import eventually
from tests.helpers.watching import watching

DOOR = (("door", "line", "red"),)


def at(text):
    """Seconds since 1970, from a time with its offset."""
    return datetime.fromisoformat(text).timestamp()


def happened(event, time, stream="a"):
    utc = datetime.fromisoformat(time).astimezone(UTC)
    return events.stamped(event | {"stream": stream}, utc)


def crossing(time, stream="a", track=1):
    return happened(events.crossed("door", "in", events.Track(track, 0, "red")), time, stream)


def an_object(track, time, stream="a", label="red", **cells):
    """The event with its row. It was first seen at `time`."""
    event = happened(events.ended(events.Track(track, 0, label), {}), time, stream)
    times = {"start_utc": event["utc"], "end_utc": event["utc"], "seconds": 2.5}
    return event | times | {"dwell": {}, "in": {}, "out": {}} | cells


def watched(since, until, stream="a", counters=DOOR):
    starts = range(int(at(since)), int(at(until)), LONGEST_SPAN_S // 2)
    return [Span(stream, s, min(s + LONGEST_SPAN_S // 2, at(until)), counters) for s in starts]


def write_store(path, told=(), spans=()):
    coverage = Coverage()
    coverage.add(spans)
    with closing(StoreWriter(str(path), None, coverage=coverage)) as writer:
        for event in told:
            writer.add(event)
    return path


@contextmanager
def looking_back(page, model, view, *, as_phone=False, **settings):
    """A run in Berlin, with the page open at that address."""
    with watching(model=model, **{"serve": 0, "timezone": "Europe/Berlin"} | settings) as run:
        run.url = run.video.stats()["serving"]
        page.visit(f"{run.url}#{view}", as_phone=as_phone)
        yield run


def go_to(page, view):
    """Returns once the page has left the view before."""
    page.ask(f"""new Promise(done => {{
      addEventListener("hashchange", () => done(), {{once: true}});
      location.hash = {view!r};
    }})""")


def address_of(page):
    return dict(parse_qsl(page.ask("location.hash")[1:], keep_blank_values=True))


def shows(page, selector, expected):
    """Waits until the visible elements have just these texts."""
    try:
        eventually(lambda: page.text(selector) == "\n".join(expected))
    except AssertionError:
        raise AssertionError(f"{page.text(selector)!r} in {page.text()!r}") from None


def type_keys(page, text):
    """Key by key, which a field for a date needs."""
    for key in text:
        for kind in ("keyDown", "keyUp"):
            page._call("Input.dispatchKeyEvent", type=kind, key=key, text=key * (kind == "keyDown"))


def read_bars(page):
    """What the first chart says of each bar, by keyboard."""
    eventually(lambda: page.count("#charts svg"))
    page.ask("document.querySelector('#charts svg').focus()")
    said = []
    while len(said) < 2 or said[-1] != said[-2]:
        page.press("ArrowRight")
        said.append(page.ask("document.querySelector('#charts output').textContent"))
    return said[:-1]
