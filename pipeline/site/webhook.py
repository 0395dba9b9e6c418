"""Posts events as JSON, one after another. The run never waits for the receiver."""

import base64
import http.client
import logging
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import quote

from pipeline.config.settings import Settings
from pipeline.config.urls import Url
from pipeline.core.events import Event
from pipeline.core.protocols import Source
from pipeline.core.results import Batch
from pipeline.errors import InputError, RunError, nearest, reason
from pipeline.media.tls import TlsOptions, certificate_fault
from pipeline.outputs.base import Output
from pipeline.outputs.files import OutputFiles
from pipeline.runtime.backoff import Backoff
from pipeline.runtime.health import OutputHealth
from pipeline.runtime.progress import Progress
from pipeline.site.store.ledger import as_text
from pipeline.site.store.output import StoreOutput

log = logging.getLogger(__name__)

_TYPES = ("alert", "crossed", "entered", "left", "stayed", "ended", "gap", "state")
_MOST_WAITING = 100_000
_TIMEOUT_S, _LONGEST_RETRY_S, _PARTING_S = 10.0, 30.0, 1.5
_LONGEST_RETRY_AFTER_S, _MOST_PAUSES = 3600.0, 10  # for one event, in a run over files
# Any other status from 400 to 499 refuses that one event, and another try would change nothing.
_OF_THE_RECEIVER = (401, 403, 404, 405, 407, 408, 410, 421, 423, 425, 426, 429, 431, 499)
# A receiver that answers 500 may be down, or may fail on this one event.
_CRASHED, _CRASHES_IN_ORDER, _MOST_OVERTAKINGS, _MOST_IN_A_ROW = 500, 3, 5, 10


@dataclass(eq=False, slots=True)
class _Post:
    """An event that waits."""

    id: str
    body: bytes
    failures: int = 0
    crashes: int = 0
    overtakings: int = 0  # how often a later event was taken right after it had failed


class _Answer(NamedTuple):
    """What came of one try."""

    fault: str | None
    status: int = 0
    retry_after_s: float = 0.0

    @property
    def is_final(self) -> bool:
        return not self.fault or (400 <= self.status < 500 and self.status not in _OF_THE_RECEIVER)


class Webhook:
    """Of its URL, only the server is ever shown."""

    def __init__(self, url: str, headers: Mapping[str, str], trust: TlsOptions) -> None:
        self._url = Url.parse(url)
        if self._url.scheme not in ("http", "https"):
            raise InputError("Write --webhook like https://host/path, or http://.")
        self._tls = trust.context() if self._url.scheme == "https" else None
        self._path = quote(self._url.rest.partition("#")[0], safe="%/?:@!$&'()*+,;=[]")
        self._headers = {
            "content-type": "application/json",
            "user-agent": "trt-video-pipeline",
        }
        if self._url.login:
            login = base64.b64encode(self._url.login.encode()).decode()
            self._headers["authorization"] = f"Basic {login}"
        self._headers |= {name.lower(): value for name, value in headers.items()}
        self.health = OutputHealth("webhook")
        self._waiting: deque[_Post] = deque()
        self._sent = self._lost = 0
        self._posts, self._backoff = 0, Backoff(_LONGEST_RETRY_S)
        self.progress, self._closing = Progress(), threading.Event()
        self._on_settled: Callable[[str], None] = lambda _: None

    def open(self, on_settled: Callable[[str], None] | None) -> None:
        """`on_settled` gets the id of each event that will not be tried again."""
        self._on_settled = on_settled or self._on_settled
        # It is not joined, as it may be waiting for a silent receiver.
        threading.Thread(target=self._run, name="webhook", daemon=True).start()

    def post(self, event_id: str, body: bytes) -> None:
        with self.progress:
            if len(self._waiting) >= _MOST_WAITING:
                if not self._lost:
                    log.warning("Too many events wait for the webhook, so the oldest are lost.")
                self._settle(self._waiting[0], is_sent=False)
            if not self._waiting:
                self.progress.note_move()
            self._waiting.append(_Post(event_id, body))
            self._posts += 1
            self.progress.notify_all()

    def wait_for_room(self) -> None:
        """For files, which can wait for as long as the receiver takes events."""
        with self.progress:
            self.progress.wait_while_moving(lambda: len(self._waiting) <= _MOST_WAITING // 2)

    def summary(self) -> dict[str, int]:
        with self.progress:
            return {"sent": self._sent, "waiting": len(self._waiting), "lost": self._lost}

    def close(self, *, is_patient: bool, is_kept: bool) -> None:
        """Raises `RunError` if events are lost, or if a patient run leaves some in the store."""
        with self.progress:
            self.progress.wait_for(lambda: not self._waiting, _PARTING_S)
            if is_patient and self._waiting:
                log.info("Waiting for the webhook to take %s events.", f"{len(self._waiting):,}")
                self.progress.wait_while_moving(lambda: not self._waiting)
            self._closing.set()
            self.progress.notify_all()
            if not is_kept:
                self._lost += len(self._waiting)
                self._waiting.clear()
        kept = f"{len(self._waiting):,} wait in the store for the next run to post"
        if self._lost or (is_patient and self._waiting):
            raise RunError(
                f"{self._lost + len(self._waiting):,} events did not reach the webhook at "
                f"{self._url.server}: {self._cause}." + f" {kept}." * bool(self._waiting)
            )
        if self._waiting:
            log.warning("Of the webhook's events, %s.", kept)

    @property
    def _cause(self) -> str:
        return self.health.last_fault or "it is too slow"

    def _run(self) -> None:
        backoff = self._backoff
        while True:
            with self.progress:
                self.progress.wait_for(lambda: self._waiting or self._closing.is_set())
                if self._closing.is_set():
                    return
                sent, posts = self._sent, self._posts
            failure = self._send_in_order()
            if self._sent > sent or not self._waiting:
                backoff.reset()
            if failure:
                self._closing.wait(max(backoff.next_s(), failure.retry_after_s))
            elif self._waiting:  # only such as the receiver crashes on, which hold up no new one
                self._wait_for_a_post(posts, backoff.next_s())

    def _wait_for_a_post(self, posts: int, seconds: float) -> None:
        with self.progress:
            self.progress.wait_for(lambda: self._posts > posts or self._closing.is_set(), seconds)

    def _send_in_order(self) -> _Answer | None:
        """Goes through the queue, and returns the answer that has stopped it, if any."""
        passed: list[_Post] = []  # those at the front, on which the receiver keeps crashing
        while not self._closing.is_set():
            with self.progress:
                if len(self._waiting) <= len(passed):
                    break
                post = self._waiting[len(passed)]
            answer = self._try(post.body)
            self._note(answer)
            with self.progress:
                if answer.is_final:
                    self._settle(post, is_sent=not answer.fault)
                    for earlier in passed if not answer.fault else ():
                        earlier.overtakings += 1
                    passed = []  # the receiver may have come back, and they are the oldest
                    continue
                post.failures += 1
                post.crashes += answer.status == _CRASHED
                if answer.retry_after_s and post.failures <= _MOST_PAUSES:
                    self.progress.note_move(answer.retry_after_s)
                if answer.status != _CRASHED or post.crashes <= _CRASHES_IN_ORDER:
                    return answer
                if post.overtakings >= _MOST_OVERTAKINGS:
                    log.warning("The webhook fails on the event %s alone. It is left out.", post.id)
                    self._settle(post, is_sent=False)
                else:
                    passed.append(post)
                    # Any more in a row, and it is the receiver that fails.
                    if post.crashes == _CRASHES_IN_ORDER + 1 and len(passed) <= _MOST_IN_A_ROW:
                        self._backoff.reset()
                        self.progress.note_move()
        return None

    def _note(self, answer: _Answer) -> None:
        if answer.fault is None:
            self.health.recover()
        elif not self._closing.is_set() and self.health.fail(answer.fault):
            then = "It is left out." if answer.is_final else "Retrying."
            server = self._url.server
            log.warning("The webhook at %s takes no event: %s. %s", server, answer.fault, then)

    def _settle(self, post: _Post, *, is_sent: bool) -> None:
        """With the lock held. A full queue or the run's end may have settled it already."""
        with suppress(ValueError):
            if not self._closing.is_set():
                self._waiting.remove(post)
                self._on_settled(post.id)
                self._sent, self._lost = self._sent + is_sent, self._lost + (not is_sent)
                self.progress.note_move()

    def _try(self, body: bytes) -> _Answer:
        """A redirect is not followed, as it would give the headers away."""
        host = self._url.host.strip("[]")
        connection = (
            http.client.HTTPSConnection(
                host, self._url.port or 443, timeout=_TIMEOUT_S, context=self._tls
            )
            if self._tls
            else http.client.HTTPConnection(host, self._url.port or 80, timeout=_TIMEOUT_S)
        )
        try:
            with closing(connection):
                connection.request("POST", "/" + self._path.removeprefix("/"), body, self._headers)
                with connection.getresponse() as response:
                    status, retry_after = response.status, response.getheader("Retry-After", "")
        except ssl.SSLCertVerificationError as error:
            return _Answer(certificate_fault(error))
        except TimeoutError:
            return _Answer("it does not answer in time")
        except (http.client.HTTPException, ssl.SSLError, ValueError):
            return _Answer("it gives no proper answer")
        except OSError as error:
            return _Answer(f"it cannot be reached ({reason(error).lower()})")
        if 200 <= status < 300:
            return _Answer(None)
        return _Answer(f"it answers with the status {status}", status, _pause_in(retry_after))


def _pause_in(retry_after: str) -> float:
    """The header gives seconds or a date."""
    seconds = 0.0
    with suppress(ValueError, OverflowError):
        is_date = not retry_after.strip()[:1].isdigit()
        seconds = (
            parsedate_to_datetime(retry_after).timestamp() - time.time()
            if is_date
            else float(retry_after)
        )
    return min(max(0, seconds), _LONGEST_RETRY_AFTER_S)


class WebhookOutput(Output):
    """Posts events. With a store, what was not posted survives a restart."""

    name = "webhook"

    def __init__(self, settings: Settings, sources: Sequence[Source], files: OutputFiles) -> None:
        super().__init__(settings, sources, files)
        assert settings.webhook
        self._types = _posted_types(settings)
        self._client = Webhook(
            settings.webhook, settings.webhook_headers, settings.part(TlsOptions)
        )
        self._files_read = {source.name for source in sources if not source.is_live}
        self._can_wait = 0 < len(self._files_read) == len(sources)
        self._store: StoreOutput | None = None

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return bool(settings.webhook)

    def use_outbox_of(self, store: StoreOutput) -> None:
        """Events then come from the store, once they are saved. It is opened first."""
        self._store = store
        store.keep_until_posted(self._types, self._post)

    def open(self) -> None:
        writer = self._store.writer if self._store else None
        self._client.open(writer.settled if writer else None)
        for event_id, text in writer.outbox if writer else ():
            self._client.post(event_id, text.encode())

    def add_stream(self, source: Source) -> None:
        self._can_wait = False

    def write(self, batch: Batch) -> None:
        if self._can_wait:
            self._client.wait_for_room()

    def announce(self, event: Event) -> None:
        is_of_a_file = event["type"] == "state" and event["stream"] in self._files_read
        if event["type"] in self._types and not (self._store or is_of_a_file):
            self._post(event)

    def summary(self) -> dict[str, Any]:
        return {"webhook": self._client.summary()}

    def health(self) -> list[OutputHealth]:
        return [self._client.health]

    def hurry(self) -> None:
        self._client.progress.hurry()

    def close(self) -> None:
        if self._store and self._store.writer:
            self._store.writer.wait_until_posted()
        self._client.close(is_patient=self._can_wait, is_kept=bool(self._store))

    def _post(self, event: Event) -> None:
        self._client.post(event["id"], as_text(event).encode())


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
