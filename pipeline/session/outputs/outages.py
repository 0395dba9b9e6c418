"""The output that turns changes of state into alerts for cameras that are down."""

from pipeline.analytics.outages import Outages
from pipeline.config.settings import Settings
from pipeline.config.times import zone_of
from pipeline.core.events import Event
from pipeline.session.outputs.base import Content, Output
from pipeline.web.control import Control


class OutageOutput(Output):
    """What it makes goes to the other outputs."""

    name = "alerts"

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return any(alert.down for alert in settings.alerts.values())

    def check(self, content: Content) -> None:
        """Any model will do."""

    def open(self, run: Control) -> None:
        alerts = {name: alert for name, alert in self.settings.alerts.items() if alert.down}
        self._outages = Outages(alerts, zone_of(self.settings.timezone), self.publish)

    def announce(self, event: Event) -> None:
        if event["type"] == "state":
            self._outages.note(event)

    def close(self) -> None:
        self._outages.close()
