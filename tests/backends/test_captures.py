"""Graph captures are kept apart from the making and freeing of decoders."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from pipeline.gpu import captures

DEADLINE_S = 10


@pytest.fixture
def others():
    with ThreadPoolExecutor(2) as pool:
        yield pool


def enter(block, entered):
    with block():
        entered.append(block.__name__)


def is_waiting(future):
    return not wait([future], 0.05).done


def test_decoders_are_made_side_by_side(others):
    entered = []
    with captures.held_off():
        others.submit(enter, captures.held_off, entered).result(DEADLINE_S)
    assert entered == ["held_off"]


def test_a_decoder_waits_for_a_capture(others):
    entered = []
    with captures.capturing(), captures.capturing():
        decoder = others.submit(enter, captures.held_off, entered)
        assert is_waiting(decoder)
    decoder.result(DEADLINE_S)
    assert entered == ["held_off"]


def test_a_capture_waits_for_a_decoder_but_not_for_those_that_come_later(others):
    entered = []
    with captures.held_off():
        capture = others.submit(enter, captures.capturing, entered)
        assert is_waiting(capture)
        while captures._turn.acquire(blocking=False):  # until that thread has got there
            captures._turn.release()
        later = others.submit(enter, captures.held_off, entered)
        assert is_waiting(later)
        enter(captures.held_off, entered)  # as the garbage collector may, when it closes a run
    capture.result(DEADLINE_S), later.result(DEADLINE_S)
    assert entered == ["held_off", "capturing", "held_off"]


def test_a_decoder_is_freed_only_when_unused_and_never_during_a_capture(others):
    freed = threading.Event()

    class Decoder:
        def __del__(self):
            freed.set()

    captures.keep_decoder(decoder := Decoder())
    captures.free_unused_decoders()
    with captures.capturing():
        del decoder
        freeing = others.submit(captures.free_unused_decoders)
        assert is_waiting(freeing)
        assert not freed.is_set()
    freeing.result(DEADLINE_S)
    assert freed.is_set()
