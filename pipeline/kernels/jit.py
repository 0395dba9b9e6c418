"""Numba's compiler, with a cache that is never needed and that repairs itself."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit

log = logging.getLogger(__name__)


def cached_njit(**options: Any) -> Callable[[Any], Any]:
    return lambda function: with_cache(njit(**options)(function))


def with_cache(dispatcher: Any) -> Any:
    # Numba raises if it has nowhere to write. Its simulator and its debug mode cache nothing.
    with suppress(RuntimeError, OSError, AttributeError):
        dispatcher.enable_caching()
        dispatcher._cache = _Forgiving(dispatcher._cache)
    return dispatcher


class _Forgiving:
    """Numba's cache of one function. A fault in it costs a compilation, and nothing else."""

    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def load_overload(self, *key: Any) -> Any:
        try:
            return self._cache.load_overload(*key)
        except Exception as error:  # unpickling a damaged file can raise anything
            log.debug("A cached kernel is damaged, and is compiled again: %r", error)
            with suppress(OSError):
                self._cache.flush()
            return None

    def save_overload(self, *entry: Any) -> None:
        try:
            self._cache.save_overload(*entry)
        except Exception as error:
            log.debug("A kernel could not be cached: %r", error)
