"""The output for an MQTT broker. Its client needs the extra `mqtt`."""

import socket
from collections.abc import Sequence
from typing import Any

from pipeline.config.settings import Settings
from pipeline.core.events import Event
from pipeline.core.protocols import Source
from pipeline.core.results import Batch
from pipeline.errors import needing
from pipeline.media.tls import TlsOptions
from pipeline.outputs.base import Output
from pipeline.outputs.files import OutputFiles
from pipeline.runtime.health import OutputHealth


class MqttOutput(Output):
    """Results, counts and events for a broker."""

    name = "mqtt"

    def __init__(self, settings: Settings, sources: Sequence[Source], files: OutputFiles) -> None:
        super().__init__(settings, sources, files)
        with needing("mqtt"):
            from pipeline.outputs.mqtt_client import Mqtt
        assert settings.mqtt
        # Camera names are unique among the processes that share a prefix.
        own = min((s.name for s in sources), default=f"{socket.gethostname()}:{settings.serve}")
        can_wait = bool(sources) and not any(source.is_live for source in sources)
        self._client = Mqtt(settings.mqtt, own, settings.part(TlsOptions), can_wait=can_wait)

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return bool(settings.mqtt)

    def open(self) -> None:
        self._client.open()

    def add_stream(self, source: Source) -> None:
        self._client.can_wait = False

    def write(self, batch: Batch) -> None:
        self._client.write(batch)

    def announce(self, event: Event) -> None:
        self._client.announce(event)

    def summary(self) -> dict[str, Any]:
        return {"mqtt": self._client.summary()}

    def health(self) -> list[OutputHealth]:
        return [self._client.health]

    def hurry(self) -> None:
        self._client.progress.hurry()

    def close(self) -> None:
        self._client.close()
