"""Class names from a file, as people type or export them."""

import ast
import csv
import json
import re
from collections.abc import Mapping
from contextlib import suppress

import yaml

from pipeline.config.text import read_text
from pipeline.errors import InputError, reason

_MOST_CLASSES = 1_000_000
_MOST_HEADING_LINES = 3
_NUMBER_FIRST = re.compile(r"""["']?([0-9]{1,9})["']?(?:\s*[,;:=\t]\s*|[.)]?\s+)(\S.*?)[,;]*""")
_NUMBER_LAST = re.compile(r"""(\S.*?)(?:\s*[,;:=\t]\s*|\s+)["']?([0-9]{1,9})["']?[,;]*""")
_HEADER = re.compile(
    r"(class|category|label|display)?[ _]?names?|class(es)?|labels?|categor(y|ies)|.*:"
)
_COMMENT = re.compile(r"^(#|//).+|\s+#\s.*")


def read_labels(path: str, count: int | None) -> tuple[str, ...]:
    """`count` is the model's number of classes, where its outputs tell."""
    text = read_text(path, "labels file")
    if not path.lower().endswith((".json", ".yaml", ".yml")):
        return _from_text(path, text, count)
    try:
        # The base loader keeps a class called "no" or "007" as text.
        is_json = path.lower().endswith(".json")
        content = json.loads(text) if is_json else yaml.load(text, yaml.BaseLoader)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"Cannot read the labels in {path}: {reason(error)}") from None
    if isinstance(content, dict):
        content = content.get("names") or content.get("id2label") or content
    if names := in_order(content, count):
        return names
    raise InputError(f"{path} holds no list of names. Give one under 'names' or 'id2label'.")


def in_order(names: object, count: int | None = None) -> tuple[str, ...]:
    """From a list, or a mapping from class number to name. Empty for anything else."""
    if isinstance(names, dict) and names and all(str(key).isdecimal() for key in names):
        names = _by_number({int(key): name for key, name in names.items()}, count)
    if isinstance(names, list | tuple) and all(isinstance(name, str | int) for name in names):
        return tuple(map(str, names))
    return ()


def _by_number(names: Mapping[int, object], count: int | None) -> list[object]:
    """A class that is left out is called by its number."""
    if len(names) == count and (min(names), max(names)) == (1, count):  # counted from 1
        return [names[number] for number in sorted(names)]
    return [names.get(n, n) for n in range(max(names) + 1)] if max(names) < _MOST_CLASSES else []


def _from_text(path: str, text: str, count: int | None) -> tuple[str, ...]:
    typed = [line.strip() for line in text.split("\n")]
    typed = [line for line in typed if line.strip(",;\t") or len(line) == 1]
    lines = [kept for line in typed if (kept := _COMMENT.sub("", line))]
    if lines and lines[0].startswith(("[", "{")):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            if names := in_order(ast.literal_eval(" ".join(lines)), count):
                return names
    if numbered := _numbered(path, [line for line in lines if line.strip(",;")]):
        return in_order(numbered, count)
    if len(typed) == count != len(lines):  # names that only look like comments
        lines = typed
    lines = _without_heading(path, lines, count)
    if len(lines) == 1 and count != 1:
        separator = max(",;\t", key=lines[0].count)
        lines = list(
            filter(None, next(csv.reader(lines, delimiter=separator, skipinitialspace=True)))
        )
    if not lines:
        raise InputError(f"{path} holds no names. Put one on each line.")
    return tuple(map(_unquoted, lines))


def _numbered(path: str, lines: list[str]) -> dict[int, str] | None:
    """Names such as "30 km/h" and "class 2" start or end with a number too."""
    for pattern, number_at, name_at in ((_NUMBER_FIRST, 1, 2), (_NUMBER_LAST, 2, 1)):
        matches = [pattern.fullmatch(line) for line in lines]
        heading = next((n for n, match in enumerate(matches) if match), len(lines))
        rows = [(int(m[number_at]), _unquoted(m[name_at])) for m in matches if m]
        if heading > _MOST_HEADING_LINES or not rows or len(rows) < len(lines) - heading:
            continue
        is_separated = all(re.search("[,;:=\t]", line) for line in lines[heading:])
        has_names = len({name for _, name in rows}) > len(rows) // 2 or is_separated
        is_titled = not heading or len(rows) > 1 or is_separated
        if has_names and is_titled and min(rows)[0] <= (1 if len(rows) > 1 else 0):
            if len(dict(rows)) < len(rows):
                raise InputError(f"{path} gives one number to two names. Give each its own.")
            return dict(rows)
    return None


def _without_heading(path: str, lines: list[str], count: int | None) -> list[str]:
    headers = [_HEADER.fullmatch(_unquoted(line).lower()) for line in lines[:_MOST_HEADING_LINES]]
    if len(lines) in (1, count) or not any(headers):
        return lines
    at = max(n for n, header in enumerate(headers) if header)
    if count is None and (at or _unquoted(lines[at]).lower() == "label"):
        raise InputError(
            f"In {path}, {lines[at]!r} may be a heading or a class. Remove the heading, or number "
            "the lines, as in '0 person'."
        )
    return lines[at + 1 :]


def _unquoted(name: str) -> str:
    name = name.removeprefix("- ").strip()
    name = name.rstrip(",;").strip() or name
    return name[1:-1].strip() if len(name) > 2 and name[0] == name[-1] in "\"'" else name
