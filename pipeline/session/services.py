"""The outputs that talk over the network: the live page and MQTT. Each comes with an extra."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

from pipeline.config.settings import Settings
from pipeline.core.protocols import Sink
from pipeline.core.results import Event
from pipeline.errors import needing
from pipeline.render.style import Style
from pipeline.web.control import Control

if TYPE_CHECKING:
    from pipeline.sinks.mqtt import Mqtt
    from pipeline.web.server import Server


class Services:
    """Making one checks the settings, and opens no socket."""

    def __init__(self, settings: Settings) -> None:
        self._server: Server | None = None
        self._mqtt: Mqtt | None = None
        if address := settings.address_to_serve:
            with needing("serve"):
                from pipeline.web import server
            token = settings.token or os.environ.get("PIPELINE_TOKEN") or None
            self._server = server.Server(address, token, opens_browser=settings.show)
        if settings.mqtt:
            with needing("mqtt"):
                from pipeline.sinks import mqtt
            self._mqtt = mqtt.Mqtt(settings.mqtt)

    def open(
        self,
        cleanup: ExitStack,
        control: Control,
        style: Style,
        listeners: list[Callable[[Event], None]],
    ) -> list[Sink]:
        if self._server:
            self._server.open(control, style)
            cleanup.enter_context(closing(self._server))
        if self._mqtt:
            self._mqtt.open(style.labels)
            cleanup.enter_context(closing(self._mqtt))
        opened = [service for service in (self._server, self._mqtt) if service]
        listeners += [service.announce for service in opened]
        return list(opened)

    def summary(self) -> dict[str, Any]:
        """Their entries in the report."""
        server = {"serving": self._server.url} if self._server else {}
        return server | ({"mqtt": self._mqtt.summary()} if self._mqtt else {})
