"""The HTTP server, in a thread of its own."""

import asyncio
import logging
import socket
import threading
import webbrowser
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from pipeline.core.events import Event
from pipeline.core.results import Batch
from pipeline.errors import InputError, reason
from pipeline.site.web.control import Run
from pipeline.site.web.feed import Feed
from pipeline.site.web.guard import Guard
from pipeline.site.web.history import Archive
from pipeline.site.web.recent import Recent
from pipeline.site.web.routes import Routes

log = logging.getLogger(__name__)

_PARTING_S = 0.25
_THREADS = 8  # one draws, one tries the model, two read the store, and others change cameras
_SEEN_AS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class _Discreet(logging.LoggerAdapter[logging.Logger]):
    """aiohttp would quote a malformed request, token and all."""

    def log(self, level: int, msg: object, *args: object, **kwargs: object) -> None:
        error = kwargs.get("exc_info")
        if level >= logging.ERROR:
            log.debug("A request failed: %s", type(error).__name__)


class Server:
    """Runs the routes on an event loop of their own."""

    def __init__(
        self, address: str, token: str | None, allowed_hosts: Sequence[str], *, opens_browser: bool
    ) -> None:
        host, _, port = address.rpartition(":")
        self._host, self._port = host.strip("[]") or "127.0.0.1", int(port)
        if self._port > 65535:
            raise InputError(f"There is no port {port}. Give --serve one up to 65535.")
        self._guard = Guard(self._host, token, allowed_hosts)
        self._opens_browser = opens_browser
        self.url: str | None = None

    def open(self, control: Run, archive: Archive) -> None:
        listener = self._listen()
        self._loop = asyncio.new_event_loop()
        self._threads = ThreadPoolExecutor(_THREADS, "pipeline-web")
        self._loop.set_default_executor(self._threads)
        self._feed, self._recent = Feed(self._loop), Recent(keeps_events=not archive.store)
        self._closing = asyncio.Event()
        routes = Routes(control, self._guard, self._feed, self._recent, archive)
        serving = self._serve(routes.app, listener)
        self._thread = threading.Thread(
            target=self._loop.run_until_complete, args=[serving], name="pipeline-web", daemon=True
        )
        self._thread.start()
        host = _SEEN_AS.get(self._host, self._host)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        log.info("The live page is at %s", self.url)
        if self._opens_browser:  # in a thread, as some browsers return only when they are closed
            threading.Thread(target=_show, args=[self.url], daemon=True).start()

    def write(self, batch: Batch) -> None:
        self._feed.write(batch)

    def announce(self, event: Event) -> None:
        self._feed.announce(event)
        self._recent.add(event)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
        self._threads.shutdown(cancel_futures=True)
        self._loop.close()

    def _listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
        try:
            return socket.create_server((self._host, self._port), family=family)
        except OSError as error:
            cause = reason(error).partition(" (while")[0]
            raise InputError(
                f"Cannot serve at {self._host}:{self._port}: {cause}. Choose another address."
            ) from None

    async def _serve(self, app: web.Application, listener: socket.socket) -> None:
        runner = web.AppRunner(
            app, access_log=None, logger=_Discreet(log), shutdown_timeout=_PARTING_S
        )
        await runner.setup()
        await web.SockSite(runner, listener).start()
        await self._closing.wait()
        self._feed.close()
        await runner.cleanup()


def _show(url: str) -> None:
    if not webbrowser.open(url):
        log.warning("No browser could be opened. Visit %s", url)
