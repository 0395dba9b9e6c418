"""The HTTP server of a run."""

import asyncio
import logging
from collections.abc import Sequence

from aiohttp import web

from pipeline.core.events import Event
from pipeline.core.results import Batch
from pipeline.site.web.control import Run
from pipeline.site.web.feed import Feed
from pipeline.site.web.guard import Guard
from pipeline.site.web.history import Archive
from pipeline.site.web.listener import Listener, open_browser
from pipeline.site.web.recent import Recent
from pipeline.site.web.routes import Routes

log = logging.getLogger(__name__)


class Server:
    """Serves the routes, and passes results and events on to them."""

    def __init__(
        self, address: str, token: str | None, allowed_hosts: Sequence[str], *, opens_browser: bool
    ) -> None:
        self._listener = Listener(address)
        self._guard = Guard(self._listener.host, token, allowed_hosts)
        self._opens_browser = opens_browser
        self.url: str | None = None

    def open(self, control: Run, archive: Archive) -> None:
        def application(loop: asyncio.AbstractEventLoop) -> web.Application:
            self._feed, self._recent = Feed(loop), Recent(keeps_events=not archive.store)
            routes = Routes(control, self._guard, self._feed, self._recent, archive)
            routes.app.on_shutdown.append(self._end_feed)
            return routes.app

        self.url = self._listener.open(application)
        log.info("The live page is at %s", self.url)
        if self._opens_browser:
            open_browser(self.url, f"Visit {self.url}")

    def write(self, batch: Batch) -> None:
        self._feed.write(batch)

    def announce(self, event: Event) -> None:
        self._feed.announce(event)
        self._recent.add(event)

    def close(self) -> None:
        self._listener.close()

    async def _end_feed(self, _: web.Application) -> None:
        self._feed.close()
