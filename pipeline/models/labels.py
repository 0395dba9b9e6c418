"""Class names."""

import ast
import logging
from collections.abc import Mapping, Sequence

from pipeline.errors import InputError, nearest
from pipeline.models.label_files import in_order, read_labels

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
        names = read_labels(path, count)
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


def _from_metadata(metadata: Mapping[str, str]) -> tuple[str, ...]:
    try:
        return in_order(ast.literal_eval(metadata["names"]))
    except (KeyError, ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ()
