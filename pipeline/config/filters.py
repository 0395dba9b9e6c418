"""The checks of the settings that choose what is reported: `conf`, `classes` and `rename`."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from pipeline.config.text import check_name, converted, place_of, plain
from pipeline.errors import InputError

Share = Annotated[float, Meta(ge=0, le=1)]
Conf = float | dict[str, float]  # by class, and under DEFAULT for all others
ClassList = tuple[Annotated[str, Meta(min_length=1)] | int, ...]

DEFAULT = "default"
USUAL_CONF, USUAL_IOU = 0.25, 0.45


def conf_by_class(conf: Any, place: str) -> Any:
    """Checks a mapping, with the place of each class. A single number is left to its type."""
    if not isinstance(conf, Mapping):
        return conf
    return {
        _class(name, place): _share(value, place_of(name, conf, place))
        for name, value in conf.items()
    }


def merge_conf(top: Conf | None, own: Conf) -> Conf:
    """A camera's mapping adds to the top level's `conf`, and its number replaces it."""
    if top is None or not isinstance(own, dict):
        return own
    return (top if isinstance(top, dict) else {DEFAULT: top}) | own


def check_classes(classes: Any, place: str) -> ClassList:
    classes = plain(classes)
    if not isinstance(classes, list):
        classes = classes.split(",") if isinstance(classes, str) else [classes]
    try:
        checked: ClassList = converted(classes, ClassList)
    except msgspec.ValidationError:
        raise InputError(f"{place}: for classes, give a list of names or numbers.") from None
    return checked


def check_rename(rename: Any, place: str) -> dict[str, str]:
    if not isinstance(rename, Mapping):
        raise InputError(f"{place}: give rename as old and new names, like {{truck: vehicle}}.")
    for old, new in rename.items():
        check_name(new, "class", place_of(old, rename, place))
    return {_class(old, place): new.strip() for old, new in rename.items()}


def _class(name: Any, place: str) -> str:
    if type(name := plain(name)) not in (str, int):
        raise InputError(f"{place}: give each class by its name or its number.")
    return DEFAULT if str(name).strip().lower() == DEFAULT else str(name)


def _share(value: Any, place: str) -> float:
    try:
        return float(converted(plain(value), Share))
    except msgspec.ValidationError:
        raise InputError(f"{place}: for the conf of a class, give a number from 0 to 1.") from None
