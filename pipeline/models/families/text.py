"""Readers of one line of text, such as PaddleOCR's: letter scores at each step, in CTC coding."""

import numpy as np

from pipeline.core.heads import Choice, Positions, TextHead
from pipeline.core.pictures import Size
from pipeline.models.families.base import CENTRED, Family, Signature, are_shares

_MOST_LETTERS, _TALLEST = 32_767, 64


def _head(model: Signature) -> TextHead | None:
    match list(model.shapes.items()):
        case [(name, (steps, depth))] if 2 < depth <= _MOST_LETTERS:
            has_logits = model.shows(name, are_shares) is False
            choice = Choice.LARGEST_LOGIT if has_logits else Choice.LARGEST
            return TextHead(Positions(name, (steps,), depth, True, choice))
    return None


def _is_likely(model: Signature) -> bool:
    [name] = model.shapes
    is_a_line = model.size.height <= _TALLEST and model.size.width >= 2 * model.size.height
    is_blank = model.shows(name, lambda steps: np.mean(steps.argmax(axis=1) == 0) > 0.4)
    return "character" in model.metadata or (is_a_line and is_blank is not False)


TEXT = Family(
    "text",
    CENTRED._replace(channels="bgr", fit="line", pad=127.5),
    _head,
    _is_likely,
    Size(320, 48),
    "letter scores at each step along a line",
)
