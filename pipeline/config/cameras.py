"""The settings of named cameras. No message here repeats a value, as it may be a secret."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from pipeline.config.alerts import AlertSettings, check_alerts
from pipeline.config.filters import ClassList, Conf, check_classes, check_conf, check_rename
from pipeline.config.ground import GroundSettings, check_ground
from pipeline.config.models import Stated, check_own_model
from pipeline.config.phrases import check_own_find
from pipeline.config.shapes import (
    Corners,
    Polygons,
    ShapeSettings,
    Tile,
    check_ignore,
    check_region,
    check_shapes,
)
from pipeline.config.text import Placed, check_name, place_of, plain
from pipeline.config.urls import refuse_mistyped_url, refuse_urls
from pipeline.errors import InputError, nearest

_ADVICE = {
    "max_fps": "a number above 0",
    "tile": "a number of pixels from 64 up",
    **dict.fromkeys(("tls_verify", "motion", "keyframes"), "true or false"),
    "options": "FFmpeg's options, each as 'name: value'",
}


class CameraSettings(msgspec.Struct, frozen=True, kw_only=True):
    """What is stated under one name of `cameras`. None leaves a key to the top level."""

    url: Annotated[str, Meta(min_length=1)]
    detect_url: Annotated[str, Meta(min_length=1)] | None = None
    user: str | None = None
    password: str | None = None
    ca_file: Annotated[str, Meta(min_length=1)] | None = None
    tls_verify: bool | None = None
    max_fps: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    motion: bool | None = None
    keyframes: bool | None = None
    options: dict[str, str | int] = {}
    conf: Conf | None = None
    classes: ClassList | None = None
    rename: dict[str, str] | None = None
    ignore: Polygons | None = None
    zones: dict[str, ShapeSettings] | None = None
    lines: dict[str, ShapeSettings] | None = None
    region: Corners | None = None
    tile: Tile | None = None
    model: Stated | None = None
    ground: GroundSettings | None = None
    alerts: dict[str, AlertSettings] | None = None
    find: tuple[str, ...] | None = None

    def __repr__(self) -> str:
        return "CameraSettings(...)"


def _check_own_shapes(setting: str, shapes: Any, place: str) -> dict[str, ShapeSettings]:
    checked = check_shapes(shapes, setting, place)
    if name := next((name for name, shape in checked.items() if shape.streams), None):
        raise InputError(f"{place}: {name} is one camera's own. Remove its streams.")
    return checked


def _check_own_alerts(alerts: Any, place: str) -> dict[str, AlertSettings]:
    checked = check_alerts(alerts, place)
    for name, alert in checked.items():
        if alert.streams:
            raise InputError(f"{place}: {name} is one camera's own. Remove its streams.")
        if alert.down:
            raise InputError(f"{place}: put {name} at the top level, with the camera in streams.")
    return checked


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "conf": check_conf,
    "classes": check_classes,
    "rename": check_rename,
    "ignore": check_ignore,
    "region": check_region,
    "ground": check_ground,
    "zones": partial(_check_own_shapes, "zones"),
    "lines": partial(_check_own_shapes, "lines"),
    "alerts": _check_own_alerts,
    "find": check_own_find,
}
_TYPES = {field.name: field.type for field in msgspec.structs.fields(CameraSettings)}
_MAY_HOLD_SECRETS = ("url", "detect_url", "user", "password", "options", "model")
CHANGEABLE = (*_CHECKS, "max_fps", "motion", "tile")  # while the camera runs
# These can change too, and the camera then connects again. They are never shown.
OF_THE_CONNECTION = ("url", "detect_url", "user", "password", "tls_verify")
BY_NAME = ("zones", "lines", "alerts")  # these change one by one


def check_cameras(cameras: Any, place: str) -> dict[str, CameraSettings]:
    if not isinstance(cameras, Mapping):
        raise InputError(f"{place}: give each camera a name, as in 'lobby: rtsp://host/path'.")
    return {
        name: check_camera(name, camera, place_of(name, cameras, place))
        for name, camera in cameras.items()
    }


def check_camera(name: Any, camera: Any, place: str) -> CameraSettings:
    check_name(name, "camera", place)
    if isinstance(camera, CameraSettings):
        return camera
    keys = camera if isinstance(camera, Mapping) else {"url": camera}
    checked = {}
    for key, value in keys.items():
        where = place_of(key, keys, place)
        if key not in _TYPES:
            raise InputError(f"{where}: {name} has an unknown key. {nearest(str(key), _TYPES)}")
        if value is None and key == "password" and isinstance(keys, Placed):
            raise InputError(f"{where}: the password is empty. Put it in 'single quotes'.")
        if key not in _MAY_HOLD_SECRETS:
            refuse_urls(value, key, where)
        if value is not None:
            checked[key] = _check_value(name, key, value, where)
    if key := next(
        (key for key in ("tls_verify", "ca_file") if key in checked.get("options", ())), None
    ):
        raise InputError(f"{place}: {key} is a key of the camera {name}. Move it out of options.")
    if "url" not in checked:
        raise InputError(f"{place}: the camera {name} has no url. Add one.")
    if "password" in checked and "user" not in checked:
        raise InputError(f"{place}: the camera {name} has a password and no user. Add one.")
    return CameraSettings(**checked)


def check_changes(changes: Mapping[str, Any], place: str) -> dict[str, Any]:
    """Of a running camera. None stays, for a whole key and for a single zone, line or alert."""
    checked: dict[str, Any] = {}
    for key, value in changes.items():
        if key not in (*CHANGEABLE, *OF_THE_CONNECTION):
            if key in _TYPES:
                raise InputError(f"{place}: to change its {key}, remove the camera and add it.")
            raise InputError(f"{place}: a key is unknown. {nearest(key, CHANGEABLE)}")
        if key == "url" and value is None:
            raise InputError(f"{place}: a camera needs a url. Give another, or leave it out.")
        if key not in _MAY_HOLD_SECRETS:
            refuse_urls(value, key, place)
        removed = {}
        if key in BY_NAME and isinstance(value, Mapping):
            removed = {name: None for name, shape in value.items() if shape is None}
            value = {name: shape for name, shape in value.items() if shape is not None}
        checked[key] = None if value is None else _check_value("the camera", key, value, place)
        if removed:
            checked[key] |= removed
    return checked


def as_typed(value: Any) -> Any:
    """A checked value as a config would state it."""
    if isinstance(value, msgspec.Struct):
        given = [f for f in msgspec.structs.fields(value) if getattr(value, f.name) != f.default]
        keys = {f.encode_name: as_typed(getattr(value, f.name)) for f in given}
        if isinstance(value, AlertSettings) and value.hours:
            keys["hours"] = "-".join("{:02}:{:02}".format(*divmod(m, 60)) for m in value.hours)
        return keys["points"] if list(keys) == ["points"] else keys
    if isinstance(value, Mapping):
        return {name: as_typed(item) for name, item in value.items()}
    return list(map(as_typed, value)) if isinstance(value, tuple | list) else value


def _check_value(name: str, key: str, value: Any, place: str) -> Any:
    if key in _CHECKS:
        return _CHECKS[key](value, place)
    if key == "model":
        return check_own_model(value, place)
    if key in ("url", "detect_url") and not isinstance(value, list | Mapping):
        value = str(value)  # a path, or the number of a local camera
        refuse_mistyped_url(value, place)
    if key == "ca_file":
        value = plain(value)
    try:
        return msgspec.convert(value, _TYPES[key], strict=False)
    except msgspec.ValidationError:
        wanted = _ADVICE.get(key, "text")
        raise InputError(f"{place}: the {key} of {name} is not valid. Give {wanted}.") from None
