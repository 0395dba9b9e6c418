"""Real servers for the tests, on loopback only."""

import atexit
import base64
import hashlib
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, quote_plus

import cv2
import psutil
import yaml

from tests.helpers import media
from tests.helpers.needs import ROOT, need, need_program

MARKER = "Marker7Secret"
ODD_PASSWORD = f"p@ss/w#r?d: %41+é&'{MARKER}"
ODD_RTSP_PASSWORD = ODD_PASSWORD.replace(":", "")  # MediaMTX cannot take a colon


def in_url(password):
    """With only the escapes that an odd password needs in a URL."""
    return password.replace("%", "%25").replace("/", "%2F").replace("?", "%3F")


def assert_no_secret(text):
    for password in (MARKER, ODD_PASSWORD):
        basic = base64.b64encode(f"viewer:{password}".encode()).decode()
        for spelling in (password, quote(password, safe=""), quote_plus(password), basic):
            assert spelling.lower() not in text.lower()
    assert "w#r" not in text and "w%23r" not in text


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.02)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def reserved_port():
    """A port for a server to listen on, which the system gives to nobody else.

    It stays bound, since a released port may be handed out again before the server starts or
    while it restarts. Linux lets a server listen beside a socket that does not.
    """
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


@contextmanager
def closed_port():
    """Held, so that nothing else can listen there."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


def self_signed(folder):
    """A new certificate for this machine's loopback, and its key."""
    name = uuid.uuid4()
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = [need_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-subj", "/CN=camera", "-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


class Server:
    def __init__(self, program, *arguments, ports):
        places = [os.environ["PATH"], "/usr/sbin", str(ROOT / ".venv/mediamtx/bin")]
        path = shutil.which(program, path=os.pathsep.join(places))
        need("servers", path, f"{program} is not on the PATH")
        self.command, self.ports, self.process = [path, *arguments], ports, None

    def start(self):
        with tempfile.TemporaryFile("a+") as log:
            self.process = psutil.Popen(self.command, stdout=log, stderr=log)
            try:
                eventually(self._is_ready)
                assert {c.laddr.ip for c in self.process.net_connections()} == {"127.0.0.1"}
            except (AssertionError, psutil.Error) as error:
                self.__exit__()
                log.seek(0)
                error.add_note(log.read())
                raise

    def _is_ready(self):
        assert self.process.poll() is None, f"{self.command[0]} ended"
        return {c.laddr.port for c in self.process.net_connections()} >= self.ports

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.kill()


class MediaMtx(Server):
    """Anyone may use the path `open`. Others are read as `viewer` or `odd`."""

    def __init__(self, folder, *, with_tls=False, transport="tcp"):
        self.rtsp, self.rtmp, self.hls = reserved_port(), reserved_port(), reserved_port()
        ports = {self.rtsp, self.rtmp, self.hls}
        hashed = (
            "sha256:"
            + base64.b64encode(hashlib.sha256(ODD_RTSP_PASSWORD.encode()).digest()).decode()
        )
        both = [{"action": "read"}, {"action": "publish"}]
        config = {
            **dict.fromkeys(("webrtc", "srt", "api", "metrics", "pprof", "playback"), False),
            **{f"{n}Address": f"127.0.0.1:{getattr(self, n)}" for n in ("rtsp", "rtmp", "hls")},
            "rtspTransports": [transport],
            "hlsVariant": "mpegts",
            "readTimeout": "120s",  # so that the client is the first to notice a stall
            "writeTimeout": "120s",
            "authInternalUsers": [
                {"user": "viewer", "pass": MARKER, "permissions": both},
                {"user": "odd", "pass": hashed, "permissions": both},
                {"user": "any", "permissions": [use | {"path": "open"} for use in both]},
            ],
            "paths": {"all_others": None},
        }
        self.transport = transport
        if transport == "udp":
            rtp = reserved_port() & ~1  # RTP takes an even port, and RTCP the next
            config |= {"rtpAddress": f"127.0.0.1:{rtp}", "rtcpAddress": f"127.0.0.1:{rtp + 1}"}
        if with_tls:
            self.certificate, key = self_signed(folder)
            self.rtsps, self.rtmps = reserved_port(), reserved_port()
            ports |= {self.rtsps, self.rtmps}
            for kind in ("rtsp", "rtmp", "hls"):
                config[f"{kind}Encryption"] = True if kind == "hls" else "optional"
                config |= {f"{kind}ServerCert": str(self.certificate), f"{kind}ServerKey": str(key)}
            config |= {f"{n}Address": f"127.0.0.1:{getattr(self, n)}" for n in ("rtsps", "rtmps")}
        path = folder / f"mediamtx-{self.rtsp}.yml"
        path.write_text(yaml.safe_dump(config))
        super().__init__("mediamtx", path, ports=ports)
        self.publishers = {}

    def url(self, name, login=f"viewer:{MARKER}"):
        return f"rtsp://{login}@127.0.0.1:{self.rtsp}/{name}"

    def publish(self, name, clip):
        self.unpublish(name)
        command = [need_program("ffmpeg"), "-nostdin", "-v", "quiet", "-re", "-stream_loop", "-1"]
        command += ["-i", clip, "-c", "copy", "-f", "rtsp", "-rtsp_transport", self.transport]
        self.publishers[name] = subprocess.Popen([*command, self.url(name)])
        return self.url(name)

    def unpublish(self, name):
        if process := self.publishers.pop(name, None):
            process.kill()
            process.wait()

    def kill(self):
        super().kill()
        for name in list(self.publishers):
            self.unpublish(name)


class Mosquitto(Server):
    def __init__(self, folder, *more):
        self.port, logins = reserved_port(), folder / "logins"
        lines = [f"listener {self.port} 127.0.0.1", f"password_file {logins}", "user root", *more]
        (folder / "mosquitto.conf").write_text("\n".join([*lines, "max_queued_messages 0\n"]))
        super().__init__("mosquitto", "-c", folder / "mosquitto.conf", ports={self.port})
        add = [need_program("mosquitto_passwd"), "-b", "-c", logins, "viewer", ODD_PASSWORD]
        subprocess.run(add, check=True)


class Nginx(Server):
    """With TLS, and the location that docs/serving.md gives. The run is under `url`."""

    def __init__(self, folder, upstream):
        port, (certificate, key) = reserved_port(), self_signed(folder)
        location = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.S)[1]
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid {folder}/nginx.pid; events {{}}
            http {{
                access_log {folder}/access.log;
                {"".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
                server {{
                    listen 127.0.0.1:{port} ssl;
                    ssl_certificate {certificate}; ssl_certificate_key {key};
                    {location.replace("http://127.0.0.1:8080/", upstream)}
                }}
            }}""")
        self.url, self.certificate = f"https://127.0.0.1:{port}/cameras/", certificate
        super().__init__("nginx", "-e", "stderr", "-c", folder / "nginx.conf", ports={port})


@contextmanager
def http_server(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class MjpegCamera(BaseHTTPRequestHandler):
    """Shows `media.scene` ten times a second, to `viewer` with the odd password."""

    def do_GET(self):
        login = base64.b64encode(f"viewer:{ODD_PASSWORD}".encode()).decode()
        is_known = self.headers["Authorization"] == f"Basic {login}"
        self.send_response(200 if is_known else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="camera"')
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with suppress(OSError):
            for index in range(3000 if is_known else 0):
                jpeg = cv2.imencode(".jpg", media.scene(index)[..., ::-1])[1].tobytes()
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}"
                self.wfile.write(head.encode() + b"\r\n\r\n" + jpeg + b"\r\n")
                time.sleep(0.1)

    def log_message(self, *_):
        pass
