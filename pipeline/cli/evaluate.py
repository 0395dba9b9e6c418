"""`pipeline eval`."""

from typing import Annotated, Any

import typer

from pipeline.cli import flags as shared
from pipeline.cli.flags import Config, Files, JsonFile, Verbose, settings_from, with_flags
from pipeline.cli.messages import EXIT_DAMAGED, reporting, show, write_json
from pipeline.cli.progress import CommandPipeline
from pipeline.config.options import DECODING, DETECTION, FUNCTIONS, only
from pipeline.core.heads import BoxHead, SemanticHead
from pipeline.errors import InputError
from pipeline.outputs.files import STANDARD_OUTPUT, check_writable

_CONF, _IOU = "0.01", "0.65"
_USED = ("sources", *DECODING, *DETECTION, *FUNCTIONS, "keep_frames")


@with_flags("model", "find", *shared.ENGINE, *shared.MODEL, *shared.SELECTION, "tile")
def evaluate(
    sources: Files = None,
    *,
    annotations: Annotated[
        str, typer.Option("--annotations", "-a", help="Labels in COCO's JSON.", metavar="FILE")
    ],
    json_file: JsonFile = None,
    config: Config = None,
    verbose: Verbose = False,
    **flags: Any,
) -> None:
    """Score a model on labelled images. Here --conf is 0.01 and --iou 0.65 unless given."""
    with reporting(verbose):
        from pipeline.tools.evaluate import Evaluation

        flags |= {"conf": flags["conf"] or _CONF, "iou": flags["iou"] or _IOU}
        settings, evaluation = (
            settings_from(config, flags, sources=sources),
            Evaluation(annotations),
        )
        video = CommandPipeline(only(settings, *_USED))
        model = video.site.setup.model
        if not isinstance(head := model.head(), BoxHead | SemanticHead):
            raise InputError(f"{model.name} finds no boxes. Give a detector or a semantic model.")
        check_writable(
            [json_file], [*video.site.streams.files, annotations, config, *settings.input_files]
        )
        evaluation.prepare(video.site.streams.files, video.labels)
        with video:
            figures = evaluation.score(
                (frame for batch in video.batches_with_progress() for frame in batch), head
            )
        width = max(map(len, figures)) + 1
        lines = [f"{name:{width}}{'-' if v is None else f'{v:.3f}'}" for name, v in figures.items()]
        if json_file != STANDARD_OUTPUT:
            show("\n".join(lines))
        write_json(json_file, figures)
        if video.site.streams.is_damaged:
            raise typer.Exit(EXIT_DAMAGED)
