"""The settings of named cameras. No message here repeats a value, as it may be a secret."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from pipeline.config.text import Placed, check_name, place_of
from pipeline.errors import InputError, nearest

_ADVICE = {"max_fps": "a number above 0", "options": "FFmpeg's options, each as 'name: value'"}


class CameraSettings(msgspec.Struct, frozen=True, kw_only=True):
    """What is stated under one name of `cameras`."""

    url: Annotated[str, Meta(min_length=1)]
    user: str | None = None
    password: str | None = None
    max_fps: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    options: dict[str, str | int] = {}

    def __repr__(self) -> str:
        return "CameraSettings(...)"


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
    kinds = {field.name: field.type for field in msgspec.structs.fields(CameraSettings)}
    checked = {}
    for key, value in keys.items():
        where = place_of(key, keys, place)
        if key not in kinds:
            raise InputError(f"{where}: {name} has an unknown key. {nearest(str(key), kinds)}")
        if value is None and key == "password" and isinstance(keys, Placed):
            raise InputError(f"{where}: the password is empty. Put it in 'single quotes'.")
        if value is None:
            continue
        if key == "url" and not isinstance(value, list | Mapping):
            value = str(value)  # a path, or the number of a local camera
        try:
            checked[key] = msgspec.convert(value, kinds[key], strict=False)
        except msgspec.ValidationError:
            wanted = _ADVICE.get(key, "text")
            raise InputError(f"{where}: the {key} of {name} is not valid. Give {wanted}.") from None
    if "url" not in checked:
        raise InputError(f"{place}: the camera {name} has no url. Add one.")
    if "password" in checked and "user" not in checked:
        raise InputError(f"{place}: the camera {name} has a password and no user. Add one.")
    return CameraSettings(**checked)
