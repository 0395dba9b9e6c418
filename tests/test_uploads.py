"""The CPU's pictures on their way to the GPU, with host memory in the device's part."""

import ctypes
from contextlib import nullcontext

import numpy as np
import pytest

from pipeline.errors import RunError
from pipeline.gpu import uploads as uploads_module
from pipeline.gpu.uploads import Uploads

WORD = ctypes.c_uint64


class HostGpu:
    """Like a real stream, it copies only later: here, when it is waited for."""

    def __init__(self):
        self.blocks, self.queued, self.status = {}, {}, 0
        self.driver, self.activate = self, nullcontext
        self.send = ctypes.CFUNCTYPE(ctypes.c_int, WORD, WORD, WORD, WORD)(self._send)
        self.wait = ctypes.CFUNCTYPE(ctypes.c_int, WORD)(self._wait)

    def allocate(self, size):
        block = np.zeros(size, np.uint8)
        self.blocks[block.ctypes.data] = block
        return block.ctypes.data

    def free(self, address):
        del self.blocks[address]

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


@pytest.fixture
def gpu(monkeypatch):
    gpu = HostGpu()
    calls = ctypes.memmove, gpu.send, gpu.wait
    addresses = np.array([ctypes.cast(call, ctypes.c_void_p).value for call in calls])
    monkeypatch.setattr(uploads_module, "_functions", lambda: addresses)
    return gpu


def send(uploads, sizes, seed=0):
    random = np.random.default_rng(seed)
    pictures = [[random.integers(0, 256, n, np.uint8) for n in (4 * s, s, s)] for s in sizes]
    spans = [[(plane.ctypes.data, plane.size) for plane in planes] for planes in pictures]
    return list(zip(uploads.upload(spans), map(b"".join, pictures), strict=True))


def have_arrived(sent):
    return all(ctypes.string_at(copy.address, len(pixels)) == pixels for copy, pixels in sent)


def test_a_copy_stays_while_it_is_kept_and_its_memory_is_then_used_again(gpu):
    uploads = Uploads(gpu, 4)
    kept = send(uploads, [100, 7, 100])[1:2]
    for seed in range(1, 9):
        assert have_arrived(send(uploads, [100] * (1 + seed % 4), seed))
    assert have_arrived(kept) and len(gpu.blocks) == 2


def test_larger_pictures_replace_a_block_and_add_none(gpu):
    uploads = Uploads(gpu, 4)
    for size in (10, 1000, 30, 50_000):
        assert have_arrived(send(uploads, [size] * 5))
    assert len(gpu.blocks) == 1


def test_a_failed_copy_is_an_error(gpu):
    uploads, gpu.status = Uploads(gpu, 4), 700
    with pytest.raises(RunError, match="error 700"):
        send(uploads, [10])
