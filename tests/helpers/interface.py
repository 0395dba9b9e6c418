"""All that programs and scripts may rely on, as a list of lines.

python -m tests.helpers.interface > tests/stored/interface.txt    after adding to it
"""

import dataclasses
import inspect
import re

import msgspec
import typer

import pipeline
from pipeline.cli import make_app
from pipeline.config.alerts import AlertSettings
from pipeline.config.cameras import CameraSettings
from pipeline.config.options import OPTIONS
from pipeline.config.shapes import ShapeSettings
from pipeline.models.families.yolox import YOLOX
from tests.helpers.needs import ROOT


def signature_of(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


def python_names():
    for name in pipeline.__all__:
        kind = getattr(pipeline, name)
        if inspect.isfunction(kind):
            yield f"python {name}{signature_of(kind)}"
            continue
        yield f"python {name}({', '.join(base.__name__ for base in kind.__bases__)})"
        fields = (
            [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
        )
        for member, value in sorted(vars(kind).items()):
            is_special = member in ("__iter__", "__len__", "__getitem__", "__enter__")
            if not member.startswith("_") or is_special or (member == "__init__" and not fields):
                yield f"python {name}.{member}{signature_of(value) if callable(value) else ''}"


def flags():
    group = typer.main.get_command(make_app())
    for name, command in [("", group), *sorted(group.commands.items())]:
        for parameter in command.params:
            takes = "" if getattr(parameter, "is_flag", False) else "=VALUE"
            for flag in parameter.opts:
                yield " ".join(
                    f"pipeline {name} {flag + takes if flag[0] == '-' else 'ARG'}".split()
                )


def keys():
    defaults = {name: option.default for name, option in OPTIONS.items()}
    defaults["conf"], defaults["iou"] = YOLOX.thresholds  # left out, they are the family's
    yield from (f"setting {name}: {default!r}" for name, default in defaults.items())
    for name, kind in (("camera", CameraSettings), ("shape", ShapeSettings)):
        yield from (f"{name} {field.name}" for field in msgspec.structs.fields(kind))
    yield from (f"alert {field.encode_name}" for field in msgspec.structs.fields(AlertSettings))


def routes():
    source = "".join(path.read_text() for path in sorted(ROOT.glob("pipeline/site/web/*.py")))
    return [f"http {m.upper()} {p}" for m, p in re.findall(r'web\.(\w+)\("(/[^"]*)"', source)]


def interface():
    return [*python_names(), *flags(), *keys(), *routes()]


if __name__ == "__main__":
    print(*interface(), sep="\n")
