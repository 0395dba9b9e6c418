"""What tests of the editor share: its gestures, and a network that fails them."""

import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest

from tests.helpers import servers
from tests.helpers.http import ask

STAGE = "#large .stage"
ALL = [[0, 0], [1, 0], [1, 1], [0, 1]]
ACROSS, DOWN = [[0, 0.5], [1, 0.5]], [[0.5, 0], [0.5, 1]]
CORNERS = [(0.5, 0.2), (0.9, 0.2), (0.9, 0.8)]


def settings_of(run, name="a"):
    return ask(run, f"/cameras/{name}").json["settings"]


def patch(run, name="a", **changes):
    answer = ask(run, f"/cameras/{name}", "PATCH", changes)
    assert answer.status == 200, answer.body


def near(points):
    return pytest.approx(np.array(points), abs=0.012)


def save(page):
    page.click("#save")
    page.wait_for("Saved.", ".status", 90)


def draw_line(page, start=(0.2, 0.1), end=(0.2, 0.9)):
    page.click("#add-lines")
    page.drag(STAGE, start, end)


def pick_corners(page, kind, corners=CORNERS):
    """Leaves the shape open."""
    page.click(f"#add-{kind}")
    for corner in corners:
        page.click(STAGE, corner)


@contextmanager
def faulty_proxy(url):
    """Set `loses` to "request" or "answer" for changes, or `is_down` for all requests.

    With `goes_down`, a change is the last that it passes. Changes wait while `open` is cleared.
    """
    own = SimpleNamespace(loses=None, is_down=False, goes_down=False, open=threading.Event())
    own.arrived, own.passed = [], []
    own.open.set()

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            is_change = self.command != "GET" and self.path.startswith("/cameras")
            if own.is_down or (is_change and own.loses == "request"):
                return
            if is_change:
                own.arrived.append(self.command)
                own.open.wait(90)
            run = HTTPConnection("127.0.0.1", urlsplit(url).port, timeout=90)
            with suppress(OSError), closing(run):
                run.request(self.command, self.path, body, dict(self.headers))
                answer = run.getresponse()
                body = answer.read()
                if is_change:
                    own.is_down = own.goes_down
                    own.passed.append(self.command)
                if not (is_change and own.loses == "answer"):
                    self.send_response_only(answer.status)
                    for header in answer.getheaders():
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(body)

        do_GET = do_POST = do_PATCH = do_DELETE = relay

    with servers.http_server(Handler) as address:
        own.url = f"http://{address}/"
        try:
            yield own
        finally:
            own.open.set()
