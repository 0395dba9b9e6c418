"""`pipeline zones`."""

import time
from contextlib import closing, suppress
from typing import Annotated, Any

import typer

from pipeline.cli.flags import Verbose, settings_from, with_flags
from pipeline.cli.messages import reporting, say, show
from pipeline.cli.signals import interrupt_on_sigterm
from pipeline.errors import needing


@with_flags(
    "model",
    "device",
    "serve",
    serve="Serve the editor here, and open no browser. Default: a free port of this machine.",
)
def zones(
    video: Annotated[str, typer.Argument(help="A video file.", metavar="VIDEO")],
    *,
    config: Annotated[
        str,
        typer.Option("--config", "-c", help="The YAML file to change or create.", metavar="FILE"),
    ],
    verbose: Verbose = False,
    **flags: Any,
) -> None:
    """Draw lines and zones on a video, see what they count, and save them into a config."""
    with reporting(verbose, each_once=True):
        interrupt_on_sigterm()
        address = settings_from(None, flags).serve  # a config's is for its run
        with needing("serve", "zones"):
            from pipeline.tools.zones.editing import FileEditing
            from pipeline.tools.zones.server import serving

        overrides = {name: flags[name] for name in ("model", "device")}
        with (
            closing(FileEditing(video, config, overrides)) as editing,
            serving(editing, address) as link,
            suppress(KeyboardInterrupt),
        ):
            say(f"The editor is at this link until Ctrl-C. Whoever has it can change {config}.")
            show(link)
            while True:
                time.sleep(3600)
