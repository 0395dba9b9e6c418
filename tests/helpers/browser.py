"""Headless Chromium, steered over its debugging pipe."""

import base64
import itertools
import json
import os
import subprocess
import time
from contextlib import contextmanager

from tests.helpers.needs import need_program
from tests.helpers.servers import eventually

_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")

_KEYS = {"Tab": 9, "Enter": 13, "Escape": 27, " ": 32, "Delete": 46}
_KEYS |= {f"Arrow{way}": code for code, way in enumerate(("Left", "Up", "Right", "Down"), 37)}

# Swallows a click that misses `aimed` because the page has moved it since.
_GUARD = """{
  const place = JSON.stringify(aimed.box), {signal} = aimed.guard = new AbortController();
  const check = event => {
    const hasMoved = JSON.stringify(aimed.one.getBoundingClientRect()) !== place;
    aimed.isMissed ||= hasMoved && !event.composedPath().includes(aimed.one);
    if (aimed.isMissed) event.preventDefault(), event.stopImmediatePropagation();
    else if (event.type === "click") aimed.guard.abort();
  };
  for (const type of ["pointerdown", "mousedown", "pointerup", "click"])
    addEventListener(type, check, {capture: true, signal});
}"""


class ChromiumError(Exception):
    """Chromium's answer to a call that it did not carry out."""


def _visible(selector):
    found = f"[...document.querySelectorAll({json.dumps(selector)})]"
    return f"{found}.filter(one => one.checkVisibility())"


class Page:
    def __init__(self, process):
        self._process, self._numbers, self._unread = process, itertools.count(1), b""
        self.problems, self._session = [], {}
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Log"):
            self._call(f"{domain}.enable")

    def visit(self, url, *, as_phone=False):
        width, height = (390, 720) if as_phone else (1280, 800)
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": as_phone}
        self._is_phone = as_phone
        self._call("Emulation.setDeviceMetricsOverride", **screen)
        self._call("Emulation.setTouchEmulationEnabled", enabled=as_phone)
        self._call("Emulation.setFocusEmulationEnabled", enabled=True)
        self._call("Page.navigate", url=url)
        eventually(
            lambda: self.ask("location.href != 'about:blank' && document.readyState") == "complete"
        )

    def text(self, selector="body"):
        """Of what is visible."""
        return self.ask(
            f"{_visible(selector)}.map(one => one.innerText ?? one.textContent).join('\\n')"
        )

    def count(self, selector):
        return self.ask(f"{_visible(selector)}.length")

    def wait_for(self, text, selector="body", seconds=30):
        try:
            eventually(lambda: text in self.text(selector), seconds)
        except AssertionError:
            raise AssertionError(f"No {text!r} in {self.text()!r}. {self.problems}") from None

    def place_of(self, selector, at=(0.5, 0.5), text=""):
        """Scrolls to it. `at` is in fractions of its box."""
        script = f"""{{
          const one = {_visible(selector)}.find(e => e.textContent.includes({json.dumps(text)}));
          one?.scrollIntoView({{block: "center"}});
          (window.aimed = {{one, box: one?.getBoundingClientRect().toJSON()}}).box;
        }}"""
        box = eventually(lambda: self.ask(script))
        return {"x": box["x"] + at[0] * box["width"], "y": box["y"] + at[1] * box["height"]}

    def click(self, selector, at=(0.5, 0.5), text=""):
        """By mouse, or on a phone by touch. It aims again if the element has moved away."""

        def hits():
            place = self.place_of(selector, at, text)
            self.ask(_GUARD)
            self._stroke([place])
            return not self.ask("window.aimed?.guard.abort(), window.aimed?.isMissed")

        eventually(hits)

    def drag(self, selector, start, end):
        start, end = self.place_of(selector, start), self.place_of(selector, end)
        self._stroke([{k: start[k] + (end[k] - start[k]) * i / 4 for k in "xy"} for i in range(5)])

    def fill(self, selector, text):
        self.click(selector)
        self.ask("document.activeElement.select()")
        self._call("Input.insertText", text=text)

    def type(self, text):
        """Letter by letter, into what has the focus."""
        for letter in text:
            self._call("Input.insertText", text=letter)

    def undo(self):
        """By Ctrl+Z."""
        for kind in ("keyDown", "keyUp"):
            self._call("Input.dispatchKeyEvent", type=kind, key="z", modifiers=2)

    def choose(self, selector, value):
        self.ask(f"""{{
          const [one] = {_visible(selector)};
          one.value = {json.dumps(value)};
          for (const type of ["input", "change"])
            one.dispatchEvent(new Event(type, {{bubbles: true}}));
        }}""")

    def press(self, *keys, shift=False):
        for key in keys:
            about = {"key": key, "windowsVirtualKeyCode": _KEYS[key], "modifiers": 8 * shift}
            text = {"Enter": "\r", " ": " "}.get(key, "")
            self._call("Input.dispatchKeyEvent", type="keyDown", text=text, **about)
            self._call("Input.dispatchKeyEvent", type="keyUp", **about)

    def _stroke(self, points):
        if self._is_phone:
            for index, point in enumerate(points):
                kind = "touchMove" if index else "touchStart"
                self._call("Input.dispatchTouchEvent", type=kind, touchPoints=[point])
            time.sleep(0.2 * (len(points) > 1))  # or it is a fling, which swallows the next tap
            self._call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
            time.sleep(0.1)  # the click comes after the touch
            return
        moves = [("mouseMoved", point) for point in points[1:]]
        for kind, point in [("mousePressed", points[0]), *moves, ("mouseReleased", points[-1])]:
            self._call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **point)

    def ask(self, expression):
        """The value of a script. If a redirect replaces the document, the new one is asked."""

        def evaluate():
            try:
                return self._call(
                    "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
                )
            except ChromiumError as error:
                if "Inspected target navigated" not in str(error):
                    raise
                return None

        answer = eventually(evaluate)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def screenshot(self):
        return base64.b64decode(self._call("Page.captureScreenshot")["data"])

    def _call(self, method, **params):
        request = {"id": next(self._numbers), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while True:
            while b"\0" not in self._unread:
                chunk = self._process.stdout.read(1 << 16)
                assert chunk, "Chromium has ended"
                self._unread += chunk
            text, _, self._unread = self._unread.partition(b"\0")
            message = json.loads(text)
            if message.get("id") == request["id"]:
                if "error" in message:
                    raise ChromiumError(f"{method}: {message['error']['message']}")
                return message["result"]
            if message.get("method") in ("Runtime.exceptionThrown", "Log.entryAdded"):
                self.problems.append(json.dumps(message["params"]))


@contextmanager
def chromium(folder, *more_flags):
    flags = ["headless", "no-first-run", "remote-debugging-pipe", f"user-data-dir={folder}/profile"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *more_flags]
    flags += [f"disable-{feature}" for feature in _QUIET] + ["no-sandbox"] * (os.geteuid() == 0)
    # It takes its orders on descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    command += [need_program("chromium"), *(f"--{flag}" for flag in flags)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield Page(process)
        finally:
            process.terminate()


def log_in(page):
    page.fill("#login input", "sesame")
    page.press("Enter")
