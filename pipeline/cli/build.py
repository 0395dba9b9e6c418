"""`pipeline build`."""

from typing import Annotated, Any

import typer

from pipeline.cli.flags import (
    ENGINE,
    MODEL,
    Config,
    ModelArgument,
    Verbose,
    settings_from,
    with_flags,
)
from pipeline.cli.messages import reporting, say


@with_flags("model", "find", *ENGINE, *MODEL)
def build(
    name: ModelArgument = None,
    *,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", help="Also write the engine to a file.", metavar="FILE"),
    ] = None,
    config: Config = None,
    verbose: Verbose = False,
    **flags: Any,
) -> None:
    """Build, check and cache a TensorRT engine."""
    with reporting(verbose):
        from pipeline.tools.build import build_engine

        path = build_engine(settings_from(config, flags, model=name), output)
        say(f"Wrote {path}" if output else f"Runs with these settings will use {path}", "bold")
