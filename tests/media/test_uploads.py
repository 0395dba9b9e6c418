"""The CPU's pictures on their way to the GPU, with host memory in the device's part."""

import ctypes

import numpy as np
import pytest

from pipeline.errors import RunError
from pipeline.media.uploads import Uploader
from tests.helpers.host_gpu import HostGpu


@pytest.fixture
def gpu(monkeypatch):
    return HostGpu(monkeypatch)


def send(uploads, sizes, seed=0):
    random = np.random.default_rng(seed)
    pictures = [[random.integers(0, 256, n, np.uint8) for n in (4 * s, s, s)] for s in sizes]
    spans = [[(plane.ctypes.data, plane.size) for plane in planes] for planes in pictures]
    return list(zip(uploads.upload(spans), map(b"".join, pictures), strict=False))


def have_arrived(sent):
    return all(ctypes.string_at(copy.address, len(pixels)) == pixels for copy, pixels in sent)


def taken(gpu):
    return sum(map(len, gpu.blocks))


def test_a_copy_stays_while_it_is_kept_and_holds_up_no_other_s_memory(gpu):
    uploads, kept = Uploader(gpu, 1 << 20), []
    for seed in range(9):
        sent = send(uploads, [128, 7, 128, 128], seed)
        assert len(sent) == 4 and have_arrived(sent)
        kept.append(sent[1])
        del sent
    assert have_arrived(kept) and taken(gpu) == (9 + 3) * 6 * 128


def test_pictures_beyond_its_memory_are_left_to_the_caller(gpu):
    uploads = Uploader(gpu, 20_000)
    for size, count in ((10, 5), (1000, 3), (30, 5), (50_000, 0), (900, 3)):
        sent = send(uploads, [size] * 5)
        assert len(sent) == count and have_arrived(sent)
        del sent
    assert taken(gpu) <= 20_000


def test_a_failed_copy_is_an_error(gpu):
    uploads, gpu.status = Uploader(gpu, 1 << 20), 700
    with pytest.raises(RunError, match="error 700"):
        send(uploads, [10])
