"""Posts events as JSON, one after another. The run never waits for the receiver."""

import base64
import http.client
import logging
import ssl
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing
from urllib.parse import quote

from pipeline.config.urls import Url
from pipeline.errors import InputError, reason
from pipeline.media.tls import Trust, certificate_fault
from pipeline.runtime.backoff import Backoff
from pipeline.runtime.health import OutputHealth

log = logging.getLogger(__name__)

_MOST_WAITING = 100_000
_TIMEOUT_S, _LONGEST_RETRY_S, _PARTING_S = 10.0, 30.0, 1.5
_OF_THE_EVENT = (400, 413, 415, 422)  # another try would only hold up all later events


class Webhook:
    """Of its URL, only the server is ever shown."""

    def __init__(self, url: str, headers: Mapping[str, str], trust: Trust) -> None:
        self._url = Url.parse(url)
        if self._url.scheme not in ("http", "https"):
            raise InputError("Write --webhook like https://host/path, or http://.")
        self._tls = trust.context() if self._url.scheme == "https" else None
        self._path = quote(self._url.rest.partition("#")[0], safe="%/?:@!$&'()*+,;=[]")
        self._headers = {"content-type": "application/json"}
        if self._url.login:
            login = base64.b64encode(":".join(self._url.credentials()[0]).encode()).decode()
            self._headers["authorization"] = f"Basic {login}"
        self._headers |= {name.lower(): value for name, value in headers.items()}
        self.health = OutputHealth("webhook")
        self._waiting: deque[tuple[str, bytes]] = deque()
        self._sent = self._lost = 0
        self._changed, self._closing = threading.Condition(), threading.Event()
        self._on_settled: Callable[[str], None] = lambda _: None

    def open(self, on_settled: Callable[[str], None] | None) -> None:
        """`on_settled` gets the id of each event that will not be tried again."""
        self._on_settled = on_settled or self._on_settled
        # It is not joined, as it may be waiting for a silent receiver.
        threading.Thread(target=self._run, name="webhook", daemon=True).start()

    def post(self, event_id: str, body: bytes) -> None:
        with self._changed:
            if len(self._waiting) >= _MOST_WAITING:
                if not self._lost:
                    log.warning("Too many events wait for the webhook, so the oldest are lost.")
                self._lost += 1
                self._on_settled(self._waiting.popleft()[0])
            self._waiting.append((event_id, body))
            self._changed.notify_all()

    def wait_for_room(self) -> None:
        """For files, which can wait for a receiver that is only slow."""
        with self._changed:
            while len(self._waiting) > _MOST_WAITING // 2 and not self.health.fault:
                self._changed.wait(_PARTING_S)

    def summary(self) -> dict[str, int]:
        with self._changed:
            return {"sent": self._sent, "waiting": len(self._waiting), "lost": self._lost}

    def close(self, *, is_patient: bool, is_kept: bool) -> None:
        """A patient run waits for as long as the receiver takes events."""
        with self._changed:
            while True:
                before = self._sent
                self._changed.wait_for(lambda: not self._waiting, _PARTING_S * (1 + 3 * is_patient))
                if not (self._waiting and is_patient and self._sent > before):
                    break
            self._closing.set()
            self._changed.notify_all()
            if is_kept and self._waiting:
                log.info(
                    "%s events wait in the store for the next run to post.", len(self._waiting)
                )
            elif not is_kept:
                self._lost += len(self._waiting)
                self._waiting.clear()
        if self._lost:
            log.warning("%s events did not reach %s.", f"{self._lost:,}", self._url.server)

    def _run(self) -> None:
        backoff = Backoff(_LONGEST_RETRY_S)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closing.is_set())
                if self._closing.is_set():
                    return
                item = self._waiting[0]
            fault, is_settled = self._try(item[1])
            if fault is None:
                self.health.recover()
            elif not self._closing.is_set() and self.health.fail(fault):
                then = "It is left out." if is_settled else "Retrying."
                log.warning(
                    "The webhook at %s takes no event: %s. %s", self._url.server, fault, then
                )
            if not is_settled:
                self._closing.wait(backoff.next_s())
                continue
            backoff.reset()
            with self._changed:
                if self._waiting and self._waiting[0] is item and not self._closing.is_set():
                    self._on_settled(self._waiting.popleft()[0])
                    self._sent, self._lost = self._sent + (not fault), self._lost + bool(fault)
                    self._changed.notify_all()

    def _try(self, body: bytes) -> tuple[str | None, bool]:
        """Any fault, and whether the event is done with. A redirect would give the headers away."""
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
                    status = response.status
        except ssl.SSLCertVerificationError as error:
            return certificate_fault(error), False
        except TimeoutError:
            return "it does not answer in time", False
        except (http.client.HTTPException, ssl.SSLError, ValueError):
            return "it gives no proper answer", False
        except OSError as error:
            return f"it cannot be reached ({reason(error).lower()})", False
        if 200 <= status < 300:
            return None, True
        return f"it answers with the status {status}", status in _OF_THE_EVENT
