"""Keeps the capture of CUDA graphs apart from calls that wait for the whole context.

Such a call voids a capture in another thread, and now and then crashes or hangs the driver.
Making an NVDEC decoder is one, and so is freeing it. All runs of a process share the context.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import count

_turn = threading.RLock()  # held for a capture, and passed on the way to holding captures off
_changed = threading.Condition()
_holders: list[int] = []  # the threads that hold captures off

# The first is no decoder. It shows how many references one has that is kept only here.
_decoders: dict[int, object] = {0: object()}
_keys = count(1)


@contextmanager
def capturing() -> Iterator[None]:
    """Waits until no thread holds captures off. Threads that come later wait for this block."""
    with _turn:
        with _changed:
            _changed.wait_for(lambda: not _holders)
        yield


@contextmanager
def held_off() -> Iterator[None]:
    """No capture runs during this block. Several threads may be in it at once."""
    thread = threading.get_ident()
    with nullcontext() if thread in _holders else _turn, _changed:
        _holders.append(thread)
    try:
        yield
    finally:
        with _changed:
            _holders.remove(thread)
            _changed.notify_all()


def keep_decoder(decoder: object) -> None:
    """Keeps a decoder until `free_unused_decoders` finds that nothing else refers to it.

    PyAV has no call that frees one. It goes with its last reference, which even a packet can hold.
    """
    free_unused_decoders()
    _decoders[next(_keys)] = decoder


def free_unused_decoders() -> None:
    for key in list(_decoders)[1:]:
        if _references(key) == _references(0):
            with held_off():
                _decoders.pop(key, None)


def _references(key: int) -> int:
    return sys.getrefcount(_decoders.get(key))
