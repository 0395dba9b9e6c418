"""Headless Chromium, steered over its debugging pipe."""

import base64
import itertools
import json
import os
import subprocess
from contextlib import contextmanager

from tests.helpers.needs import need_program

_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


class Page:
    def __init__(self, process):
        self._process, self._numbers, self._unread = process, itertools.count(1), b""
        self.problems, self._session = [], {}
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Log"):
            self._call(f"{domain}.enable")

    def visit(self, url, width=1440, height=900):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **screen)
        self._call("Page.navigate", url=url)

    def ask(self, expression):
        answer = self._call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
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
                return message["result"]
            if message.get("method") in ("Runtime.exceptionThrown", "Log.entryAdded"):
                self.problems.append(json.dumps(message["params"]))


@contextmanager
def chromium(folder):
    flags = ["headless", "no-first-run", "remote-debugging-pipe", f"user-data-dir={folder}/profile"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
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
