"""Flags, made from the settings model so that the two cannot drift apart."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from pipeline.config import options
from pipeline.config.fields import Option
from pipeline.config.loading import load_settings
from pipeline.config.options import OPTIONS
from pipeline.config.settings import Settings

Command = TypeVar("Command", bound=Callable[..., None])

MODEL = ("family", "input_size", "labels")
ENGINE = ("device", "precision", "calibration", "batch", "min_batch", "opt_batch", "workspace")
SELECTION = ("conf", "iou", "classes", "max_detections")
DRAWING, ENCODING, FUNCTIONS = options.DRAWING, options.ENCODING, options.FUNCTIONS
READING, TRACKING = options.READING, options.TRACKING

Sources = Annotated[
    list[str] | None,
    typer.Argument(help=OPTIONS["sources"].description, metavar="SOURCE", show_default=False),
]
Files = Annotated[
    list[str] | None,
    typer.Argument(help="Videos, images, folders or globs.", metavar="SOURCE", show_default=False),
]
ModelArgument = Annotated[
    str | None,
    typer.Argument(help="As for -m of run, or 'default'.", metavar="MODEL", show_default=False),
]
Config = Annotated[
    str | None,
    typer.Option("--config", "-c", help="A YAML file; flags override it.", metavar="FILE"),
]
JsonFile = Annotated[
    str | None, typer.Option("--json", help="The figures; - is standard output.", metavar="FILE")
]
_TIME = "'2026-01-31 14:00', a date, today, yesterday, or a time ago such as 2h"
Since = Annotated[str | None, typer.Option(help=f"From this time on: {_TIME}.", metavar="T")]
Until = Annotated[
    str | None, typer.Option(help="Up to, but not including, this time.", metavar="T")
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show debug logs and tracebacks.")]


def with_flags(*names: str, **about: str) -> Callable[[Command], Command]:
    """Give a command that takes `**flags` a flag for each of these settings.

    `about` has the help of those that mean something else in this command.
    """

    def add(command: Command) -> Command:
        signature = inspect.signature(command)
        own = signature.parameters.values()
        arguments = [p for p in own if p.kind is p.POSITIONAL_OR_KEYWORD]
        keywords = [p for p in own if p.kind is p.KEYWORD_ONLY]
        parameters = [
            *arguments,
            *(_parameter(OPTIONS[name], about.get(name)) for name in names),
            *keywords,
        ]
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return command

    return add


def settings_from(config: str | None, flags: dict[str, Any], **arguments: Any) -> Settings:
    given = {
        name: OPTIONS[name].validate(value, _flag(name))
        for name, value in flags.items()
        if value is not None
    }
    return load_settings(config, {name: value or None for name, value in arguments.items()} | given)


def model_and_sources(first: str | None, rest: list[str] | None, flags: dict[str, Any]) -> Any:
    """For commands whose first argument is the model, unless -m names it."""
    if flags["model"] is None and not flags.get("find"):
        return {"model": first, "sources": rest}
    return {"sources": [*filter(None, [first]), *(rest or ())]}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _parameter(option: Option, about: str | None) -> inspect.Parameter:
    names = filter(None, (_flag(option.name), option.short_flag))
    default = f" Default: {option.default}." if option.default else ""
    kind: Any = bool if option.default is False else list[str] if option.is_repeated else str
    flag = typer.Option(
        *names,
        help=about or option.description + default,
        metavar=option.value_name or None,
        show_default=False,
    )
    # Text, so that the settings model does the parsing and gives the same errors everywhere.
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, flag],
    )
