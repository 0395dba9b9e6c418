"""What uploads need of a GPU, in host memory."""

import ctypes
from contextlib import nullcontext

import numpy as np

from pipeline.media import uploads

WORD = ctypes.c_uint64


class HostGpu:
    """Like a real stream, it copies only later: here, when it is waited for."""

    def __init__(self, monkeypatch):
        self.blocks, self.queued, self.status = [], {}, 0
        self.driver, self.activate = self, nullcontext
        self.send = ctypes.CFUNCTYPE(ctypes.c_int, WORD, WORD, WORD, WORD)(self._send)
        self.wait = ctypes.CFUNCTYPE(ctypes.c_int, WORD)(self._wait)
        calls = ctypes.memmove, self.send, self.wait
        addresses = np.array([ctypes.cast(call, ctypes.c_void_p).value for call in calls])
        monkeypatch.setattr(uploads, "_functions", lambda: addresses)

    def allocate(self, size):
        self.blocks.append(np.zeros(size, np.uint8))
        return self.blocks[-1].ctypes.data

    def allocate_pinned(self, size):
        return np.zeros(size, np.uint8)

    def free_pinned(self, memory):
        memory[:] = 0

    def create_stream(self):
        copies = []
        self.queued[id(copies)] = copies
        return id(copies)

    def _send(self, target, source, size, stream):
        self.queued[stream].append((target, source, size))
        return self.status

    def _wait(self, stream):
        while self.queued[stream]:
            ctypes.memmove(*self.queued[stream].pop(0))
        return 0
