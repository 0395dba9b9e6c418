"""Stand-ins for chat services, which hold requests to the rules that the services publish.

Slack's are from its guides to incoming webhooks and rate limits, Discord's from "Execute Webhook",
and ntfy's from its server's errors and default limits.
"""

import email
import email.policy
import json
import re
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.helpers import servers
from tests.helpers.servers import MARKER


class StandIn:
    """`fail` may give a status and a body for a request, in place of the service's own."""

    def __init__(self):
        self.texts, self.pictures, self.mentions, self.refused = [], [], [], []
        self.fail = lambda request: None

    def answer(self, request):
        status, body = self.fail(request) or self.take(request)
        if status >= 400:
            self.refused.append(status)
        return status, body if isinstance(body, str) else json.dumps(body)


class Slack(StandIn):
    url = f"https://hooks.slack.com/services/T000/B000/{MARKER}"
    _last_at = -1

    def take(self, request):
        if request.path != f"/services/T000/B000/{MARKER}":
            return 403, "invalid_token"
        if not isinstance(message := request.json, dict):
            return 400, "invalid_payload"
        parts = [message, *message.get("attachments", ())]
        if not (text := "".join(p.get(k, "") for p in parts for k in ("title", "text"))):
            return 400, "no_text"
        if time.monotonic() - self._last_at < 1:
            return 429, "rate_limited"
        self._last_at = time.monotonic()
        self.mentions += re.findall(r"<[!@#].*?>|<\w+:.*?>", text)
        self.texts.append(text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"))
        return 200, "ok"


class Discord(StandIn):
    url = f"https://discord.com/api/webhooks/1234/{MARKER}"

    def take(self, request):
        if request.path != f"/api/webhooks/1234/{MARKER}":
            return 401, {"message": "Invalid Webhook Token", "code": 50027}
        files = dict(request.parts)
        message = json.loads(files.pop("payload_json")) if files else request.json
        content = message.get("content", "")
        if not (content or files or message.get("embeds")):
            return 400, {"message": "Cannot send an empty message", "code": 50006}
        if len(content) > 2000:
            return 400, {"message": "Invalid Form Body", "code": 50035}
        if "allowed_mentions" not in message:  # then a webhook's are all followed
            self.mentions += re.findall(r"@everyone|@here|<@[!&]?\d+>", content)
        self.mentions += re.findall(r"[*_~`|\[]", re.sub(r"\\.", "", content))  # or other markup
        self.texts += [re.sub(r"\\(\W|_)", r"\1", content)] * bool(content)
        self.pictures += files.values()
        return 204, ""


class Ntfy(StandIn):
    url = f"ntfy://{MARKER}"
    takes_attachments = True

    def take(self, request):
        def error(code, text):
            return code // 100, {"code": code, "http": code // 100, "error": text}

        is_json = request.path == "/"
        if is_json and not isinstance(request.json, dict):
            return error(40017, "invalid request: request body must be message JSON")
        fields = request.json if is_json else request.query | {"topic": request.path[1:]}
        if not re.fullmatch(r"[-_A-Za-z0-9]{1,64}", fields.get("topic", "")):
            return error(40009, "invalid request: topic invalid")
        if len(fields["message"].encode()) > 4096 or len(request.body) > 15 << 20:
            return error(41301, "attachment too large, or bandwidth limit reached")
        if not (is_json or self.takes_attachments):
            return error(40014, "invalid request: attachments not allowed")
        if len(self.texts) >= 60:
            return error(42901, "limit reached: too many requests, please be nice")
        self.mentions += request.headers.get_all("X-Markdown", [])
        self.texts.append(fields["message"])
        self.pictures += [request.body] * (not is_json)
        return 200, {"event": "message"}


class Recorder(StandIn):
    """Takes anything, as Telegram and Teams would a right request."""

    def take(self, request):
        self.texts.append(request)
        return 200, {"ok": True, "result": {}}


@contextmanager
def serving(stand_in, certificate=None):
    """Gives the stand-in its `address`, on loopback."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, place = self.rfile.read(int(self.headers["Content-Length"])), urlsplit(self.path)
            kind = self.headers.get("Content-Type", "")
            request = SimpleNamespace(
                path=place.path,
                query=dict(parse_qsl(place.query)),
                headers=self.headers,
                body=body,
                json=json.loads(body) if "json" in kind else None,
                parts=_parts_of(kind, body) if "multipart" in kind else {},
            )
            status, text = stand_in.answer(request)
            self.send_response(status)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        stand_in.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield stand_in
        finally:
            server.shutdown()


def _parts_of(kind, body):
    form = email.message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + body)
    return {
        part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True)
        for part in form.get_payload()
    }


@contextmanager
def smtp_server():
    """A real one. It knows the user `me`, and has no mailbox for `nobody`."""
    own = SimpleNamespace(mails=[])

    class Handler:
        async def handle_RCPT(self, server, session, envelope, address, options):
            if address.startswith("nobody@"):
                return "550 No such user"
            envelope.rcpt_tos.append(address)
            return "250 OK"

        async def handle_DATA(self, server, session, envelope):
            own.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.SMTP))
            return "250 OK"

    def log_in(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == MARKER.encode(), handled=False)

    port = servers.reserved_port()
    options = {"authenticator": log_in, "auth_require_tls": False, "ready_timeout": 30}
    server = Controller(Handler(), "127.0.0.1", port, server_hostname="localhost", **options)
    server.start()
    own.url = f"mailto://me:{MARKER}@127.0.0.1:{port}?mode=insecure&from=site@example.com"
    try:
        yield own
    finally:
        server.stop()
