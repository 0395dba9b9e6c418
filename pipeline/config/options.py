"""Each setting by itself: its description, its default, and the check of a value for it."""

import re
from collections.abc import Callable, Mapping
from datetime import date, timedelta
from typing import Any

import msgspec
from msgspec import inspect

from pipeline.config.alerts import check_alerts
from pipeline.config.cameras import check_cameras
from pipeline.config.drawing import check_caption, check_colours, check_draw
from pipeline.config.filters import check_conf, check_rename
from pipeline.config.functions import check_function
from pipeline.config.ground import check_ground
from pipeline.config.head import check_head
from pipeline.config.models import check_own_model, check_secondary
from pipeline.config.phrases import check_find
from pipeline.config.settings import FUNCTIONS, RETENTIONS, SECONDS, Settings
from pipeline.config.shapes import check_ignore, check_region, check_shapes
from pipeline.config.suffixes import TEXT_FORMATS, check_format
from pipeline.config.text import bytes_in, plain, seconds_in
from pipeline.config.times import check_retention, zone_of
from pipeline.config.urls import quoted, refuse_mistyped_url, refuse_urls
from pipeline.errors import InputError, nearest

_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[\t -~]*", re.ASCII)


def _check_headers(headers: Any, place: str) -> dict[str, str]:
    """No message repeats them, as they are secrets."""
    pairs = headers.items() if isinstance(headers, Mapping) else [("", "")]
    if not all(
        _HEADER.fullmatch(f"{name}:{value}") and ":" not in str(name) for name, value in pairs
    ):
        raise InputError(
            f"{place}: give webhook_headers as names and values of ASCII text on one line, "
            "like 'Authorization: Bearer ${TOKEN}'."
        )
    return {str(name): str(value) for name, value in pairs}


_OWN_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "alerts": check_alerts,
    "ground": check_ground,
    "draw": lambda parts, place: check_draw(parts, place) if parts != () else (),
    "caption": check_caption,
    "find": check_find,
    "colours": check_colours,
    "timezone": lambda name, place: str(zone_of(str(name), place)),
    "webhook_headers": _check_headers,
    "cameras": check_cameras,
    "head": check_head,
    "region": check_region,
    "secondary": check_secondary,
    "reid": check_own_model,
    "rename": check_rename,
    "ignore": check_ignore,
    **dict.fromkeys(RETENTIONS, check_retention),
}
_SIZES = ("input_size", "output_size")
_TIMES = " It is in seconds; 90s, 5m, 2h, 30d and 1:30 work too."
_LISTS = ("classes", "blur", "allowed_hosts", "webhook_events")
_MAY_BE_URLS = ("sources", "model", "output", "mqtt", "token", "webhook", "ray")
_MAY_HOLD_URLS = ("cameras", "secondary", "reid", "webhook_headers")


class Option(msgspec.Struct, frozen=True):
    """One setting, described for the command line and for error messages."""

    name: str
    annotation: Any
    kind: inspect.Type
    default: Any
    description: str
    value_name: str
    short_flag: str

    def check(self, value: Any, place: str) -> Any:
        """`value` in this setting's type. Text is parsed, as flags and YAML give it."""
        if self.name not in (*_MAY_BE_URLS, *_MAY_HOLD_URLS, *FUNCTIONS):
            refuse_urls(value, self.name, place)
        if self.name in ("zones", "lines"):
            return check_shapes(value, self.name, place)
        if self.name in FUNCTIONS:
            return check_function(value, self.name, place)
        if self.name == "conf" and isinstance(value, Mapping):
            return check_conf(value, place)
        if self.name in _OWN_CHECKS:
            return _OWN_CHECKS[self.name](value, place)
        value = plain(value)
        if self.name in SECONDS:
            seconds = seconds_in(value) if isinstance(value, str) else None
            value = value.total_seconds() if isinstance(value, timedelta) else value
            value = value if seconds is None else seconds
        if self.name in TEXT_FORMATS and isinstance(value, str):
            check_format(self.name, value, place)
        if self.name == "record_size" and isinstance(value, str):
            value = bytes_in(value) or value
        if self.name == "recorded_at" and isinstance(value, date):
            value = value.isoformat()
        if self.name == "device" and isinstance(value, str | list):
            parts = value.split(",") if isinstance(value, str) else map(str, value)
            value = ",".join(dict.fromkeys(part.strip() for part in parts))
        if self.name == "serve" and type(value) is int:
            value = str(value)
        if self.name in _SIZES and isinstance(value, int | list):
            value = "x".join(map(str, value)) if isinstance(value, list) else str(value)
        if isinstance(self.kind, inspect.VarTupleType) and not isinstance(value, list):
            value = value.split(",") if self.name in _LISTS and type(value) is str else [value]
        if self.name == "sources":  # 0 is the first local camera
            value = [str(item) if type(item) is int else item for item in value]
        if self.name in _MAY_BE_URLS and self.name != "token":
            for text in value if isinstance(value, list) else [value]:
                refuse_mistyped_url(text if isinstance(text, str) else "", place)
        elif self.name != "token":
            refuse_urls(value, self.name, place)
        try:
            return msgspec.convert(value, self.annotation, strict=False)
        except msgspec.ValidationError:
            shown = "this" if self.name in ("token", "webhook") else quoted(value)
            advice = self._advice(value) + _TIMES * (self.name in SECONDS)
            raise InputError(f"{place}: {shown} is not a valid {self.name}. {advice}") from None

    def _advice(self, value: Any) -> str:
        match self.kind:
            case inspect.LiteralType(values=values):
                return nearest(str(value), map(str, values))
            case inspect.StrType() if self.name in _SIZES:
                return "Give width and height like 640x384, or one number for a square."
            case inspect.StrType() if self.name == "serve":
                return "Give a port like 8080, or a host and port like 0.0.0.0:8080."
            case inspect.IntType() if self.name == "record_size":
                return "Give a size like 500GB, from 100kB up."
            case inspect.TupleType():
                return "Give three numbers like [0.5, 0.5, 0.5]; a divisor must be above 0."
            case inspect.StrType(pattern=str()):
                meant = "cuda" if str(value).lower() == "gpu" else str(value)
                return nearest(meant, self.value_name.replace("[:N]", "|cuda:0").split("|"))
            case inspect.IntType(ge=low, le=high) | inspect.FloatType(ge=low, le=high, gt=None):
                high = None if high == 1e30 else high
                noun = "a whole number" if isinstance(self.kind, inspect.IntType) else "a number"
                return f"Give {noun} from {low}" + (" up." if high is None else f" to {high}.")
            case inspect.FloatType(gt=low):
                return f"Give a number above {low}."
            case inspect.BoolType():
                return "Give true or false."
            case inspect.VarTupleType():
                return "Give a name or a list of names, none of them empty."
        return "Give one path."


def _option(field: msgspec.structs.FieldInfo) -> Option:
    info = inspect.type_info(field.type)
    assert isinstance(info, inspect.Metadata) and info.extra and info.extra_json_schema
    kind = info.type.types[0] if isinstance(info.type, inspect.UnionType) else info.type
    choices = "|".join(map(str, kind.values)) if isinstance(kind, inspect.LiteralType) else ""
    return Option(
        name=field.name,
        annotation=field.type,
        kind=kind,
        default=field.default_factory() if callable(field.default_factory) else field.default,
        description=info.extra_json_schema["description"],
        value_name=info.extra["value"] or choices,
        short_flag=info.extra["short"],
    )


OPTIONS = {field.name: _option(field) for field in msgspec.structs.fields(Settings)}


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
    return OPTIONS[name].default if value is None else OPTIONS[name].check(value, place)
