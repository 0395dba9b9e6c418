"""The `pipeline` command. Each subcommand has a file that only parses and prints."""

import re
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import pipeline
from pipeline.cli import (
    batch,
    build,
    calibrate,
    doctor,
    evaluate,
    history,
    inspection,
    objects,
    profile,
    redact,
    render,
    run,
    search,
    verify,
)
from pipeline.cli.help import Command
from pipeline.cli.lifetime import Lifetime
from pipeline.config.urls import without_secrets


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


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("run", cls=Command)(run.run)
app.command("render", cls=Command)(render.render)
app.command("redact", cls=Command)(redact.redact)
app.command("search", cls=Command)(search.search)
app.command("profile", cls=Command)(profile.profile)
app.command("batch", cls=Command)(batch.batch)
app.command("events", cls=Command)(history.events)
app.command("counts", cls=Command)(history.counts)
app.command("objects", cls=Command)(objects.objects)
app.command("inspect", cls=Command)(inspection.inspect)
app.command("build", cls=Command)(build.build)
app.command("calibrate", cls=Command)(calibrate.calibrate)
app.command("verify", cls=Command)(verify.verify)
app.command("eval", cls=Command)(evaluate.evaluate)
app.command("doctor", cls=Command)(doctor.doctor)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"trt-video-pipeline {pipeline.__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Video inference with TensorRT on a GPU, or ONNX Runtime on a CPU."""


def main() -> None:
    Lifetime.is_own_process = True
    try:
        app(prog_name="pipeline")
    except SystemExit as ending:
        Lifetime.end(ending.code)
        raise
