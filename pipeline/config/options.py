"""The settings by name: their options, and the groups of them that commands take."""

from typing import Any

import msgspec

from pipeline.config.fields import options_of
from pipeline.config.models import MODEL_OPTIONS
from pipeline.config.settings import RETENTIONS, Settings
from pipeline.config.shared import SHARED_OPTIONS
from pipeline.config.urls import quoted
from pipeline.errors import InputError, nearest

OPTIONS = options_of(Settings, SHARED_OPTIONS | MODEL_OPTIONS)


def without(settings: Settings, *names: str) -> Settings:
    """With these at their defaults, for a command that takes a run's config but not them."""
    return msgspec.structs.replace(settings, **{name: OPTIONS[name].default for name in names})


def only(settings: Settings, *names: str) -> Settings:
    return Settings(**{name: getattr(settings, name) for name in names})


def stated(settings: Settings) -> dict[str, Any]:
    """Those that are not at their defaults, as plain values."""
    values = msgspec.to_builtins(settings)
    values |= {n: f"{t.total_seconds():.0f}s" for n in RETENTIONS if (t := getattr(settings, n))}
    return {
        name: values[name] for name in OPTIONS if getattr(settings, name) != OPTIONS[name].default
    }


def check_setting(name: str, value: Any, place: str) -> Any:
    """The checked value of one setting. `place` says where the user wrote it."""
    if name not in OPTIONS:
        raise InputError(f"{place}: there is no setting {quoted(name)}. {nearest(name, OPTIONS)}")
    return OPTIONS[name].default if value is None else OPTIONS[name].validate(value, place)
