"""A program of its own: sends the video on its standard input to an RTSP or RTMP server.

PyAV holds the GIL while it connects and disconnects an output, so in the main process a silent
server would freeze every stream. The first line of input has the URL and the options for TLS as
JSON, which keeps them out of the process list. Each line of output is `up`, or the reason
for ending.
"""

import json
import sys

import av

TIMEOUT_S = 5
UP = "up"
REFUSED = "the user or password was refused"


def relay(url: str, tls: dict[str, str]) -> None:
    microseconds = str(TIMEOUT_S * 1_000_000)
    is_rtsp = url.startswith("rtsp")
    options = {"rw_timeout": microseconds, "flush_packets": "1", **tls}
    if is_rtsp:
        options |= {"rtsp_transport": "tcp", "timeout": microseconds}
    else:
        options |= {"flvflags": "no_duration_filesize"}
    brief = {"probesize": "32", "fpsprobesize": "0"}
    with av.open("pipe:0", format="nut", container_options=brief) as source:
        target = av.open(url, "w", format="rtsp" if is_rtsp else "flv", container_options=options)
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
        target.start_encoding()
        print(UP, flush=True)
        for packet in source.demux():
            if packet.size:
                packet.stream, packet.dts = stream, packet.pts
                target.mux(packet)
        target.close()


def main() -> None:
    with open(0, "rb", buffering=0, closefd=False) as unbuffered:
        url, tls = json.loads(unbuffered.readline())
    try:
        relay(url, tls)
    except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
        print(REFUSED)
    except Exception as error:  # its text would hold the URL
        print(getattr(error, "strerror", None) or type(error).__name__)
    sys.stdout.flush()


if __name__ == "__main__":
    main()
