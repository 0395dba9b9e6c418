"""The `pipeline` command. Each subcommand has a file that only parses and prints."""

import re
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import pipeline
from pipeline.cli.help import Command
from pipeline.cli.lifetime import Lifetime
from pipeline.config.urls import without_secrets

# Each command's module and function.
_COMMANDS = {
    **{name: (name, name) for name in ("run", "render", "redact", "search", "profile", "batch")},
    "events": ("history", "events"),
    "counts": ("history", "counts"),
    "objects": ("objects", "objects"),
    "zones": ("zones", "zones"),
    "inspect": ("inspection", "inspect"),
    **{name: (name, name) for name in ("build", "calibrate", "verify")},
    "eval": ("evaluate", "evaluate"),
    **{name: (name, name) for name in ("compare", "dataset", "doctor")},
}


class _Commands(TyperGroup):
    """Keeps secrets out of the parser's usage errors."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            # A usage error repeats the argument, which may be a camera's URL.
            if hasattr(error, "message") and re.search("[@?]|://", error.message):
                error.message = without_secrets(error.message)
            raise


def make_app(commands: Iterable[str] = _COMMANDS) -> typer.Typer:
    app = typer.Typer(
        cls=_Commands,
        callback=_about,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in commands:
        module, function = _COMMANDS[name]
        app.command(name, cls=Command)(getattr(import_module(f"{__name__}.{module}"), function))
    return app


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"trt-video-pipeline {pipeline.__version__}")
        raise typer.Exit


def _about(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Video inference with TensorRT on a GPU, or ONNX Runtime on a CPU."""


def main() -> None:
    Lifetime.is_own_process = True
    # Setting up the other commands would take a tenth of a short run.
    app = make_app(_COMMANDS.keys() & sys.argv[1:2] or _COMMANDS)
    try:
        app(prog_name="pipeline")
    except SystemExit as ending:
        Lifetime.end(ending.code)
        raise
