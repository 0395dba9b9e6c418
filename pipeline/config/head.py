"""The check of `head`, which says where a detector's outputs keep what."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from pipeline.config.text import converted, place_of
from pipeline.config.urls import quoted
from pipeline.errors import InputError, nearest

_COLUMNS = ("boxes", "scores", "objectness", "class_ids", "keypoints", "corners", "angle")
_CHOICES = {
    "box_format": ("xyxy", "cxcywh", "xywh", "yxyx"),
    "box_units": ("pixels", "fractions"),
    "activation": ("none", "sigmoid", "softmax"),
}
_OTHERS: dict[str, tuple[Any, str]] = {
    "nms": (bool, "true or false"),
    "keypoint_columns": (Literal[2, 3], "2 or 3"),
}
_NUMBER = r"\s*(-?[0-9]{1,9})?\s*"
_SLICE = re.compile(rf"([^\[\]]+?)\s*(?:\[{_NUMBER}(:{_NUMBER})?\])?")


def parse_columns(text: str) -> tuple[str, int | None, int | None]:
    """An output's name, and the bounds of a slice."""
    if not (parts := _SLICE.fullmatch(text.strip())):
        raise ValueError(text)
    start, end = (None if number is None else int(number) for number in (parts[2], parts[4]))
    return parts[1], start, end if parts[3] or start is None else start + 1 or None


def check_head(head: Any, place: str) -> dict[str, Any]:
    if not isinstance(head, Mapping):
        raise InputError(f"{place}: give head as keys, such as 'boxes: output[0:4]'.")
    checked = {
        key: _check(key, value, place_of(key, head, place))
        for key, value in head.items()
        if value is not None
    }
    if missing := [key for key in ("boxes", "scores") if key not in checked]:
        raise InputError(f"{place}: head has no {missing[0]}. pipeline inspect lists the outputs.")
    for rivals in (("objectness", "class_ids"), ("keypoints", "corners", "angle")):
        if len(given := [key for key in rivals if key in checked]) > 1:
            raise InputError(f"{place}: head takes {given[0]} or {given[1]}. Leave one out.")
    return checked


def _check(key: Any, value: Any, place: str) -> Any:
    try:
        if key in _COLUMNS:
            advice = "an output, or some of its columns, like output[0:4]"
            parse_columns(text := str(msgspec.convert(value, str | int)))
            return text
        if key in _CHOICES:
            advice = " or ".join(_CHOICES[key])
            return _CHOICES[key][_CHOICES[key].index(str(value).lower())]
        if key in _OTHERS:
            kind, advice = _OTHERS[key]
            return converted(value, kind)
    except (ValueError, msgspec.ValidationError):
        raise InputError(f"{place}: {quoted(value)} is no valid {key}. Give {advice}.") from None
    keys = [*_COLUMNS, *_CHOICES, *_OTHERS]
    raise InputError(f"{place}: head has no key {quoted(key)}. {nearest(str(key), keys)}")
