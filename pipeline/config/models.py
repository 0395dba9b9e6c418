"""The checks of further models: a camera's own, and those that look at crops."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from pipeline.config.filters import check_classes
from pipeline.config.text import check_name, place_of
from pipeline.config.urls import quoted
from pipeline.errors import InputError, nearest

Stated = dict[str, Any]  # settings by their names, each checked

READING = (
    *("model", "family", "head", "labels", "input_size", "input_channels", "input_range"),
    *("input_mean", "input_std", "input_fit", "input_pad", "input_resize", "input_crop"),
    *("precision", "calibration", "batch", "min_batch", "opt_batch", "workspace"),
    *("iou", "max_detections"),
)
_CHOOSING = ("conf", "rename", "top_k", "depth_scale")
_MOST_MODELS = 32


class Cropping(msgspec.Struct, frozen=True):
    """Which crops a second model gets."""

    margin: Annotated[float, Meta(ge=0, le=4)] = 0.0  # on each side, in units of the box
    min_size: Annotated[int, Meta(ge=1, le=16_384)] = 4  # of the shorter side, in pixels
    max_crops: Annotated[int, Meta(ge=1, le=10_000)] = 100  # of one frame
    reuse: bool = True
    straighten: bool = True


_CROPPING = {field.name: field.type for field in msgspec.structs.fields(Cropping)}
_ADVICE = {
    "margin": "a share of the box from 0 to 4",
    "min_size": "a number of pixels",
    "max_crops": "a number from 1 to 10,000",
}


def check_own_model(model: Any, place: str) -> Stated:
    """A path, or keys."""
    return _check(model if isinstance(model, Mapping) else {"model": model}, READING, place)


def check_secondary(models: Any, place: str) -> dict[str, Stated]:
    if not isinstance(models, Mapping) or len(models) > _MOST_MODELS:
        example = "'plate: {model: plates.onnx, classes: [car]}'"
        raise InputError(f"{place}: give up to {_MOST_MODELS} models by name, as in {example}.")
    checked = {}
    for name, keys in models.items():
        check_name(name, "second model", where := place_of(name, models, place))
        if name.endswith("_score") and name.removesuffix("_score") in models:
            raise InputError(f"{where}: {name} is the name of another model's score. Rename it.")
        allowed = (*READING, *_CHOOSING, "classes", *_CROPPING)
        checked[name] = _check(
            keys if isinstance(keys, Mapping) else {"model": keys}, allowed, where
        )
    return checked


def cropping_of(stated: Stated) -> Cropping:
    return Cropping(**{key: stated[key] for key in stated.keys() & _CROPPING})


def own_settings(stated: Stated) -> Stated:
    """Those that a run's main model has too. A second model's `classes` choose its crops."""
    return {key: value for key, value in stated.items() if key in (*READING, *_CHOOSING)}


def _check(keys: Mapping[str, Any], allowed: tuple[str, ...], place: str) -> Stated:
    from pipeline.config.options import check_setting  # which needs the checks here

    checked: Stated = {}
    for key, value in keys.items():
        where = place_of(key, keys, place)
        if key not in allowed:
            raise InputError(
                f"{where}: this model takes no {quoted(key)}. {nearest(str(key), allowed)}"
            )
        if value is None:
            continue
        if key in _CROPPING:
            try:
                checked[key] = msgspec.convert(value, _CROPPING[key], strict=False)
            except msgspec.ValidationError:
                advice = _ADVICE.get(key, "true or false")
                raise InputError(f"{where}: for {key}, give {advice}.") from None
        else:
            checked[key] = (
                check_classes(value, where)
                if key == "classes"
                else check_setting(key, value, where)
            )
    if "model" not in checked:
        raise InputError(f"{place}: the key model is missing. Give the model's file there.")
    return checked
