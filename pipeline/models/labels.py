"""Class names."""

import ast
import logging
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pipeline.config.text import read_text
from pipeline.errors import InputError, nearest
from pipeline.models.label_files import in_order, read_labels

log = logging.getLogger(__name__)

Stated = str | tuple[str, ...] | None  # a file, or the names themselves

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


_UNUSED_IN_COCO = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)  # of its original 91 numbers
_in_turn = iter(COCO)
COCO_91 = tuple(str(n) if n in _UNUSED_IN_COCO else next(_in_turn) for n in range(91))
_UNCOUNTED = 4096


class Seen(NamedTuple):
    """The classes that a detector gives for the built-in photograph, which shows a person."""

    found: Collection[int]
    highest: int  # among all of its rows, however weak


def choose_letters(count: int, path: Stated, metadata: Mapping[str, str]) -> tuple[str, ...]:
    """For a reader whose `count` classes begin with the blank, and may end with a space."""
    if path is None and "character" not in metadata:
        raise InputError("The model reads text, and holds no letters. Give them with --labels.")
    text = read_text(path, "labels file") if isinstance(path, str) else metadata.get("character")
    letters = list(path) if isinstance(path, tuple) else (text or "").split("\n")
    letters = list(filter(None, letters))
    letters = list(letters[0]) if len(letters) == 1 else letters
    if len(letters) not in (count - 1, count - 2):
        raise InputError(
            f"There are {len(letters)} letters, but the model has {count - 1} beside the blank. "
            "Give its own list with --labels, one letter on each line."
        )
    return (*letters, " ")[: count - 1]


def choose_labels(
    count: int | None, path: Stated, metadata: Mapping[str, str], seen: Seen | None = None
) -> tuple[str, ...]:
    """`count` is None for a model whose outputs do not tell how many classes it has."""
    if path is not None:
        names = read_labels(path, count) if isinstance(path, str) else path
        if isinstance(path, tuple) and len(names) == 1:
            names *= count or 1
        if count not in (None, len(names)):
            raise InputError(
                f"{path if isinstance(path, str) else 'labels'} has {len(names)} names, "
                f"but the model has {count} classes. "
                "Give one name for each, in the order of the class numbers."
            )
        return names
    if (names := _from_metadata(metadata)) and count in (None, len(names)):
        return names
    could_be_80 = count is None and (not seen or (0 in seen.found and seen.highest < len(COCO)))
    if count == len(COCO) or could_be_80:
        log.info("The model has no class names, so COCO's 80 are used. See --labels.")
        return COCO
    found = {COCO_91[n] for n in seen.found} if seen and seen.highest < len(COCO_91) else set()
    if count in (None, len(COCO_91)) and "person" in found and found & {"cat", "cup"}:
        log.info("The model has no class names, so COCO's are used, from 1 on. See --labels.")
        return COCO_91
    log.info("The model has no class names, so numbers are used. See --labels.")
    return tuple(map(str, range(count or max(_UNCOUNTED, 2 * (seen.highest if seen else 0)))))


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
