"""The live page, as an output."""

import os
from collections.abc import Sequence
from typing import Any

from pipeline.config.settings import Settings
from pipeline.core.events import Event
from pipeline.core.protocols import Source
from pipeline.core.results import Batch
from pipeline.errors import needing
from pipeline.outputs.base import Output
from pipeline.outputs.files import OutputFiles
from pipeline.site.web.control import Run


class PageOutput(Output):
    """The live page and its routes."""

    name = "serve"
    draws = True
    control: Run  # set before it is opened

    def __init__(self, settings: Settings, sources: Sequence[Source], files: OutputFiles) -> None:
        super().__init__(settings, sources, files)
        with needing("serve"):
            from pipeline.site.web.server import Server
        assert settings.address_to_serve
        token = settings.token or os.environ.get("PIPELINE_TOKEN") or None
        self._server = Server(
            settings.address_to_serve, token, settings.allowed_hosts, opens_browser=settings.show
        )

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return bool(settings.address_to_serve)

    def open(self) -> None:
        from pipeline.site.web.history import Archive

        self._server.open(self.control, self.settings.part(Archive))

    def write(self, batch: Batch) -> None:
        self._server.write(batch)

    def announce(self, event: Event) -> None:
        self._server.announce(event)

    def summary(self) -> dict[str, Any]:
        return {"serving": self._server.url}

    def close(self) -> None:
        self._server.close()
