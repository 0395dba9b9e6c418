"""Class names."""

import ast
import json
import logging
from collections.abc import Mapping, Sequence

import yaml

from pipeline.config.text import read_text
from pipeline.errors import InputError, nearest, reason

log = logging.getLogger(__name__)

_COCO_NAMES = """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat,
    traffic light, fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep,
    cow, elephant, bear, zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis,
    snowboard, sports ball, kite, baseball bat, baseball glove, skateboard, surfboard,
    tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich,
    orange, broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed,
    dining table, toilet, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven,
    toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear, hair drier,
    toothbrush"""
COCO = tuple(name.strip() for name in _COCO_NAMES.split(","))


def choose_labels(
    count: int | None, path: str | None, metadata: Mapping[str, str]
) -> tuple[str, ...]:
    """`count` is None for a model whose outputs do not tell how many classes it has."""
    if path is not None:
        names = _read_labels(path)
        if count not in (None, len(names)):
            raise InputError(
                f"{path} has {len(names)} names, but the model has {count} classes. "
                "Give one name for each, in the order of the class numbers."
            )
        return names
    if (names := _from_metadata(metadata)) and count in (None, len(names)):
        return names
    if count is None or count == len(COCO):
        log.info("The model has no class names, so COCO's 80 are used. See --labels.")
        return COCO
    log.info("The model has no names for its %d classes, so numbers are used. See --labels.", count)
    return tuple(map(str, range(count)))


def class_ids(wanted: Sequence[str | int], labels: Sequence[str]) -> tuple[int, ...]:
    """The ids for names and numbers. A name wins over a number, and may have several ids."""
    if wanted and not labels:
        raise InputError("This model has no classes. Leave out --classes.")
    ids: list[int] = []
    for entry in wanted:
        text = str(entry).strip()
        matches = [i for i, name in enumerate(labels) if name.casefold() == text.casefold()]
        if matches and isinstance(entry, str):
            ids += matches
        elif not text.isdecimal():
            raise InputError(f"The model has no class {text!r}. {nearest(text, labels)}")
        elif int(text) >= len(labels):
            raise InputError(f"The model has no class {text}. Choose from 0 to {len(labels) - 1}.")
        else:
            ids.append(int(text))
    return tuple(ids)


def _read_labels(path: str) -> tuple[str, ...]:
    text = read_text(path, "labels file")
    if not path.lower().endswith((".json", ".yaml", ".yml")):
        return tuple(name for line in text.split("\n") if (name := line.strip()))
    try:
        # The base loader keeps a class called "no" or "007" as text.
        is_json = path.lower().endswith(".json")
        content = json.loads(text) if is_json else yaml.load(text, yaml.BaseLoader)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"Cannot read the labels in {path}: {reason(error)}") from None
    if isinstance(content, dict):
        content = content.get("names") or content.get("id2label") or content
    if names := _in_order(content):
        return names
    raise InputError(f"{path} holds no list of names. Give one under 'names' or 'id2label'.")


def _from_metadata(metadata: Mapping[str, str]) -> tuple[str, ...]:
    try:
        return _in_order(ast.literal_eval(metadata["names"]))
    except (KeyError, ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ()


def _in_order(names: object) -> tuple[str, ...]:
    """From a list, or a mapping from class number to name. Empty for anything else."""
    if isinstance(names, dict):
        by_id = {str(key): name for key, name in names.items()}
        names = [by_id.get(str(index)) for index in range(len(by_id))]
    if isinstance(names, list | tuple) and all(isinstance(name, str | int) for name in names):
        return tuple(map(str, names))
    return ()
