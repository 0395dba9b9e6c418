"""Fetches an HLS stream's files, as FFmpeg's HLS reader drops the options for certificates.

It is still FFmpeg that speaks HTTP, through its public functions, so logins and proxies work alike.
"""

import ctypes
from collections.abc import Mapping
from functools import cache
from typing import Any

import av

_READ, _SEARCH_CHILDREN = 1, 1
_END_OF_FILE = -int.from_bytes(b"EOF ", "little")
_MOST_REDIRECTS = 16


@cache
def _ffmpeg() -> Any:
    """Unlike `native.ffmpeg`, it gives up the GIL while it waits."""
    return ctypes.CDLL(av.container.input.__file__)


class Opener:
    """For `av.open`'s `io_open`."""

    def __init__(self, options: Mapping[str, str]) -> None:
        self._options = dict(options)
        self._moved: dict[str, str] = {}  # redirects, which the reader does not learn of

    def __call__(self, url: str, flags: int, options: Mapping[str, str]) -> "_Response":
        asked = url
        if old := next((old for old in self._moved if url.startswith(old)), None):
            url = self._moved[old] + url.removeprefix(old)
        response = _Response(url, {**options, **self._options})
        if cookies := response.option("cookies"):
            self._options["cookies"] = cookies
        if ".m3u8" in asked and _folder(location := response.option("location") or url) != _folder(
            url
        ):
            kept = list(self._moved.items())[:_MOST_REDIRECTS]
            self._moved = dict([*kept, (_folder(asked), _folder(location))][::-1])
        return response


def _folder(url: str) -> str:
    return url.partition("?")[0].rpartition("/")[0] + "/"


class _Response:
    """The body of one answer, as a file."""

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        self._context, entries = ctypes.c_void_p(), ctypes.c_void_p()
        for name, value in options.items():
            _ffmpeg().av_dict_set(ctypes.byref(entries), name.encode(), value.encode(), 0)
        status = _ffmpeg().avio_open2(
            ctypes.byref(self._context), url.encode(), _READ, None, ctypes.byref(entries)
        )
        _ffmpeg().av_dict_free(ctypes.byref(entries))
        av.error.err_check(status)

    def option(self, name: str) -> str:
        value = ctypes.c_char_p()
        _ffmpeg().av_opt_get(self._context, name.encode(), _SEARCH_CHILDREN, ctypes.byref(value))
        text = (value.value or b"").decode(errors="replace")
        _ffmpeg().av_free(value)
        return text

    def read(self, count: int) -> bytes:
        data = ctypes.create_string_buffer(count)
        if (length := _ffmpeg().avio_read(self._context, data, count)) == _END_OF_FILE:
            return b""
        return data.raw[: av.error.err_check(length)]

    def close(self) -> None:
        _ffmpeg().avio_closep(ctypes.byref(self._context))

    __del__ = close
