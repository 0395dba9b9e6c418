"""The output that remembers and passes on events: the store, with the webhook that it backs."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from pipeline.config.settings import Settings
from pipeline.core import events
from pipeline.core.events import Event
from pipeline.core.results import Batch
from pipeline.core.steps import Memory, Step
from pipeline.errors import InputError, nearest
from pipeline.media.tls import Trust
from pipeline.runtime.health import OutputHealth
from pipeline.session.outputs.base import Output
from pipeline.session.streams import AnySource
from pipeline.sinks.files import STANDARD_OUTPUT, OutputFiles
from pipeline.sinks.webhook import Webhook
from pipeline.stages.produce import Reading
from pipeline.store.coverage import Coverage
from pipeline.store.files import Footage
from pipeline.store.ledger import as_text
from pipeline.store.schema import version_of
from pipeline.store.writer import StoreWriter
from pipeline.web.control import Control

_TYPES = ("alert", "crossed", "entered", "left", "stayed", "ended", "gap", "state")


class StoreOutput(Output):
    """Either works without the other. Together, what was not posted survives a restart."""

    name = "store"

    def __init__(
        self, settings: Settings, sources: Sequence[AnySource], files: OutputFiles
    ) -> None:
        super().__init__(settings, sources, files)
        self._files_read = {source.name for source in sources if not source.is_live}
        self._can_wait = 0 < len(self._files_read) == len(sources)
        self._store: StoreWriter | None = None
        self._coverage = Coverage()
        self._footage: Mapping[str, Footage] = {}
        self._webhook: Webhook | None = None
        self._posted: frozenset[str] = frozenset()
        if settings.store == STANDARD_OUTPUT:
            raise InputError("The store cannot go to standard output. Give a file like site.db.")
        if settings.store:
            version_of(settings.store)
            self.untried_paths = [settings.store, f"{settings.store}-wal"]
        if settings.webhook:
            self._posted = _posted_types(settings)
            self._webhook = Webhook(
                settings.webhook, settings.webhook_headers, settings.part(Trust)
            )

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return bool(settings.store or settings.webhook)

    def folders_to_try(self) -> list[str]:
        return [f"{self.settings.store}-trial"] if self.settings.store else []

    def step(self) -> Step | None:
        return self._coverage if self.settings.store else None

    def expect(self, footage: Mapping[str, Footage]) -> None:
        """Before `open`: the streams that are recorded files."""
        self._footage, stop_s = footage, self.settings.part(Reading).stop_s
        for name, own in footage.items():
            self._coverage.ends[name] = own.origin + min(own.seconds or stop_s, stop_s)

    def open(self, run: Control) -> None:
        if path := self.settings.store:
            retention = self.settings.store_retention
            self._store = StoreWriter(
                path, retention, self._posted, self._post, self._footage, self._coverage
            )
        if self._webhook:
            self._webhook.open(self._store.settled if self._store else None)
            for event_id, text in self._store.outbox if self._store else ():
                self._webhook.post(event_id, text.encode())

    def begin(self) -> None:
        for stream, name in self._store.open_alerts if self._store else ():
            self.publish({"stream": stream} | events.alert(name, "ended", cause="restart"))

    def memory_of(self, stream: str) -> Memory | None:
        """A file may be one that the store has seen, so its totals and ids are its own."""
        if self._store is None or stream in self._files_read:
            return None
        return self._store.memory_of(stream)

    def add_stream(self, source: AnySource) -> None:
        self._can_wait = False

    def write(self, batch: Batch) -> None:
        for part in (self._store, self._webhook) if self._can_wait else ():
            if part:
                part.wait_for_room()

    def announce(self, event: Event) -> None:
        if event["type"] == "state" and event["stream"] in self._files_read:
            return  # that tells of this run, and not of the time when they were recorded
        if self._store:
            self._store.add(event)
        elif event["type"] in self._posted:
            self._post(event)

    def _post(self, event: Event) -> None:
        assert self._webhook
        self._webhook.post(event["id"], as_text(event).encode())

    def summary(self) -> dict[str, Any]:
        parts = {"webhook": self._webhook.summary()} if self._webhook else {}
        if store := self._store:
            counts = ("saved", "replaced", "waiting", "lost")
            parts["store"] = {name: getattr(store, name) for name in counts}
        return parts

    def health(self) -> list[OutputHealth]:
        return [part.health for part in (self._store, self._webhook) if part]

    def hurry(self) -> None:
        if self._webhook:
            self._webhook.progress.hurry()

    def close(self) -> None:
        with ExitStack() as cleanup:
            if self._store:
                cleanup.callback(self._store.close)
                self._store.wait_until_posted()
            if self._webhook:
                self._webhook.close(is_patient=self._can_wait, is_kept=bool(self._store))


def _posted_types(settings: Settings) -> frozenset[str]:
    types = [kind.strip() for kind in settings.webhook_events or ["alert"]]
    if settings.on_detect or settings.on_frame:  # which may add events of any type
        return frozenset(types)
    for kind in (kind for kind in types if kind.lower() not in _TYPES):
        raise InputError(f"webhook_events: no event has the type {kind}. {nearest(kind, _TYPES)}")
    if not (settings.all_alerts or settings.webhook_events or settings.address_to_serve):
        raise InputError(
            "--webhook posts alerts, and there are none. Add some, or --webhook-events."
        )
    return frozenset(map(str.lower, types))
