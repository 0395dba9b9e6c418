"""`pipeline render`."""

from typing import Annotated, Any

import typer

from pipeline.cli.flags import Config, Verbose, settings_from, with_flags
from pipeline.cli.messages import EXIT_DAMAGED, counted, reporting, say, say_written
from pipeline.cli.progress import frame_progress
from pipeline.cli.signals import interrupt_on_sigterm
from pipeline.config.options import CLOCK, DRAWING, ENCODING, FILTERS, MODEL, only
from pipeline.config.text import seconds_in
from pipeline.errors import InputError

_USED = (
    *("sources", "cameras", "start", "end", "frame_rate", *FILTERS, "ignore", "blur"),
    *("track", "moving", "zones", "lines", *CLOCK, *DRAWING, *ENCODING),
    *MODEL,  # for the encoder's device, and so that no output replaces one of its files
)


@with_flags(
    *("output", "overlay", "conf", "classes", "blur", "track", "moving", "start", "end"),
    *(*DRAWING, "timezone", *ENCODING),
    conf="Lowest score that is drawn. Default: all that was saved.",
    classes="Draw only these classes.",
)
def render(
    video: Annotated[
        str, typer.Argument(help="A video, or a folder of pictures.", metavar="VIDEO")
    ],
    results: Annotated[str, typer.Argument(help="Its JSON lines.", metavar="RESULTS")],
    *,
    highlights: Annotated[
        bool, typer.Option("--highlights", help="Keep only stretches with detections or events.")
    ] = False,
    only_events: Annotated[
        bool, typer.Option("--only-events", help="The same, with events alone.")
    ] = False,
    around: Annotated[
        str, typer.Option(help="Time before and after each highlight.", metavar="T")
    ] = "2s",
    stream: Annotated[
        str | None, typer.Option(help="The video's name in the results.", metavar="NAME")
    ] = None,
    config: Config = None,
    verbose: Verbose = False,
    **flags: Any,
) -> None:
    """Draw saved results on their video, with no model."""
    with reporting(verbose, each_once=True):
        interrupt_on_sigterm()
        settings = settings_from(config, flags, sources=[video])
        # A run's config may name its outputs, and only those of this command are meant.
        asked = (name for name in ("output", "overlay") if flags[name] is not None)
        settings = only(settings, *_USED, *asked)
        around_s = seconds_in(around)
        if (around_s := seconds_in(f"{around}s") if around_s is None else around_s) is None:
            raise InputError("--around takes a time such as 2, 90s or 5m.")

        from pipeline.transcode.highlights import Highlights
        from pipeline.transcode.render import Rendering

        wanted = Highlights(around_s, only_events) if highlights or only_events else None
        rendering = Rendering(settings, results, config, stream, wanted)
        with frame_progress("Drawing", rendering.replay.expected_frames) as advance:
            rendering.run(advance)
        kept = f", and kept {counted(len(rendering.spans), 'highlight')}" if rendering.spans else ""
        say(f"Went through {counted(rendering.replay.frame_count, 'frame')}{kept}.", "bold")
        say_written(rendering.replay.files.claimed)
        raise typer.Exit(EXIT_DAMAGED * bool(rendering.replay.faults))
