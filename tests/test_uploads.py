"""The CPU's pictures on their way to the GPU, with host memory in the device's part."""

import ctypes

import numpy as np
import pytest

from pipeline.errors import RunError
from pipeline.sources.uploads import Uploads
from tests.host_gpu import HostGpu


@pytest.fixture
def gpu(monkeypatch):
    return HostGpu(monkeypatch)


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
