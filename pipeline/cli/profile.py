"""`pipeline profile`."""

import json
import re
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pipeline.cli import flags as shared
from pipeline.cli.flags import Config, JsonFile, Sources, Verbose, settings_from, with_flags
from pipeline.cli.messages import EXIT_DAMAGED, harmless, reporting, write_json, write_result
from pipeline.config.options import check_setting
from pipeline.config.text import seconds_in
from pipeline.errors import InputError
from pipeline.sinks.files import STANDARD_OUTPUT, check_writable
from pipeline.sinks.paths import numbered

_USUAL_LATENCY = "100ms"


def _file(flag: str, about: str) -> Any:
    return typer.Option(flag, help=about, metavar="FILE")


def _seconds(text: str) -> float:
    seconds = seconds_in(str(text))
    with suppress(ValueError):
        seconds = float(text)
    if seconds is None or not 0.1 <= seconds <= 3600:
        raise typer.BadParameter("Give 0.1 to 3600 seconds; 90s, 5m and 1:30 work too.")
    return seconds


def _list(about: str) -> Any:
    return typer.Option(help=f"{about} for --compare.", metavar="a,b")


@with_flags(
    *("model", *shared.ENGINE, "decoder", *shared.MODEL, *shared.SELECTION),
    *(*shared.READING, "track", *shared.FUNCTIONS, "realtime"),
    *("output", "overlay", "jsonl", "csv", "blur", *shared.ENCODING),
)
def profile(
    sources: Sources = None,
    *,
    seconds: Annotated[
        float, typer.Option(parser=_seconds, help="How long to measure, up to 1h.", metavar="S")
    ] = 10,
    json_file: JsonFile = None,
    html: Annotated[str | None, _file("--html", "A page with charts.")] = None,
    trace: Annotated[str | None, _file("--trace", "Every step, for Perfetto.")] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Also try other devices, precisions and batches.")
    ] = False,
    devices: Annotated[str | None, _list("Devices")] = None,
    precisions: Annotated[str | None, _list("Precisions")] = None,
    batches: Annotated[str | None, _list("Batch sizes")] = None,
    cameras: Annotated[
        bool, typer.Option("--cameras", help="Also find how many such cameras this machine holds.")
    ] = False,
    latency: Annotated[
        str | None,
        typer.Option(help=f"Their longest p95 delay. Default: {_USUAL_LATENCY}.", metavar="TIME"),
    ] = None,
    save: Annotated[str | None, _file("--save", "Their config. Default: profiled.yaml.")] = None,
    config: Config = None,
    verbose: Verbose = False,
    **flags: Any,
) -> None:
    """How fast, what limits it, and what to change. Outputs of the run are timed and discarded."""
    with reporting(verbose, each_once=True):
        settings = settings_from(config, flags, sources=sources)
        lists = {"device": devices, "precision": precisions, "batch": batches}
        choices = [_values(name, text) for name, text in lists.items()]
        cameras = cameras or bool(latency or save)
        latency_ms = _milliseconds(latency or _USUAL_LATENCY)
        save = save or (_free_name() if cameras else None)
        if STANDARD_OUTPUT in (html, trace, save):
            raise InputError("Only --json can go to standard output. Give the others a file.")

        from pipeline.profiling import capacity, page
        from pipeline.profiling import compare as comparing
        from pipeline.profiling.bench import Bench
        from pipeline.profiling.profile import take_profile
        from pipeline.profiling.trace import trace_of

        if save:
            capacity.check_replaceable(save)
        with closing(Bench(settings)) as bench:
            check_writable([json_file, html, trace, save], [*bench.input_files(), config])
            files = [path for path, _ in capacity.recordings(bench)] if cameras else []
            found, run = take_profile(bench, seconds)
            if cameras:
                found["cameras"] = capacity.find_capacity(bench, run.fps, latency_ms, seconds)
        if compare or any(choices):
            chosen = comparing.variants(found, settings, *choices)
            stills = run.watch.stills
            found["comparison"] = comparing.compare(found, settings, chosen, stills, seconds)
        _print(found, Console(stderr=json_file == STANDARD_OUTPUT, highlight=False))
        write_json(json_file, found)
        write_result(html, page.page_of(found))
        if trace:
            write_result(trace, json.dumps(trace_of(run.watch.trace)))
        if cameras and found["cameras"]["count"]:
            write_result(save, capacity.as_config(found, settings, files))
        if run.is_damaged:
            raise typer.Exit(EXIT_DAMAGED)


def _values(setting: str, text: str | None) -> list[Any]:
    parts = text.split(",") if text else []
    return [check_setting(setting, part.strip(), "--compare") for part in parts]


def _milliseconds(text: str) -> float:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(ms|s)", text.strip())
    if not match or not float(match[1]):
        raise InputError(f"--latency: {text!r} is not a time. Give one like 100ms or 0.5s.")
    return float(match[1]) * (1000 if match[2] == "s" else 1)


def _free_name() -> str:
    names = (f"{stem}.yaml" for stem in numbered("profiled"))
    return next(name for name in names if not Path(name).exists())


def _print(found: dict[str, Any], console: Console) -> None:
    from pipeline.profiling import tables

    console.print(Text(harmless(tables.setting(found))))
    for section in tables.sections(found):
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for index, head in enumerate(section.heads):
            table.add_column(head, justify="left" if index < section.text_columns else "right")
        for row in section.rows:
            table.add_row(*map(Text, row))
        console.print(Text(f"\n{section.title}", "bold"), table)
        for note in section.notes:
            console.print(Text(harmless(note)))
    console.print("", Text(tables.headline(found), "bold"), sep="\n")
    for line in tables.conclusions(found):
        console.print(Text(f"- {line}"))
