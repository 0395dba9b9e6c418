"""Logs and errors on standard error, and the exit status that goes with them."""

import json
import logging
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import typer

from pipeline.config.text import printable
from pipeline.errors import PipelineError, UserCodeError
from pipeline.outputs.files import STANDARD_OUTPUT, write_whole
from pipeline.runtime.terminal import console, has_room

EXIT_DAMAGED = 3
EXIT_INTERRUPTED = 130


def harmless(text: str) -> str:
    """A file's name must not be able to move the cursor or recolour the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in printable(text))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def say(text: str, style: str | None = None) -> None:
    if console.may_wait or has_room(sys.stderr, 0.02):
        try:
            console.print(harmless(text), style=style)
        except OSError:  # its terminal is gone
            console.quiet = True


def say_written(paths: Iterable[str]) -> None:
    paths = list(paths)
    more = f" and {len(paths) - 4:,} more" if paths[4:] else ""
    say(f"Wrote {', '.join(paths[:4])}{more}")


def show(text: str) -> None:
    """A command's result, on standard output."""
    typer.echo(printable(text))


def write_result(path: str | None, content: str) -> None:
    if path == STANDARD_OUTPUT:
        show(content)
    elif path:
        write_whole(path, printable(content).encode() + b"\n")
        say(f"Wrote {path}")


def write_json(path: str | None, figures: object) -> None:
    write_result(path, json.dumps(figures, indent=2))


class _Handler(logging.Handler):
    """Prints log records above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            say(f"Warning: {record.getMessage()}", "yellow")
        else:
            say(record.getMessage(), "dim")


class _Once(logging.Filter):
    """Lets each message through once, for commands that make many runs."""

    def __init__(self) -> None:
        super().__init__()
        self._said: deque[str] = deque(maxlen=1000)

    def filter(self, record: logging.LogRecord) -> bool:
        if is_new := record.getMessage() not in self._said:
            self._said.append(record.getMessage())
        return is_new


@contextmanager
def reporting(
    verbose: bool, usual_level: int = logging.INFO, *, each_once: bool = False
) -> Iterator[None]:
    """Show the log, and end on an expected error with its message and no traceback."""
    logger, handler = logging.getLogger("pipeline"), _Handler()
    logger.setLevel(logging.DEBUG if verbose else usual_level)
    if each_once:
        handler.addFilter(_Once())
    logger.addHandler(handler)
    try:
        yield
    except PipelineError as error:
        if verbose:
            console.print_exception()
        elif isinstance(error, UserCodeError) and error.user_traceback():
            say(error.user_traceback().rstrip())
        say(f"Error: {error}", "red")
        _give_up_broken_stdout()
        raise typer.Exit(error.exit_code) from None
    except KeyboardInterrupt:
        say("Interrupted.")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    finally:
        logger.removeHandler(handler)


def _give_up_broken_stdout() -> None:
    """Or Python would complain about it once more at exit, or wait for it."""
    with suppress(OSError):
        if console.may_wait or has_room(sys.stdout):
            sys.stdout.flush()
            return
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def described_totals(totals: dict[str, float]) -> str:
    """Those of one zone or line."""
    text = ", ".join(f"{count:,} {key}" for key, count in totals.items() if key != "dwell")
    visits = totals.get("entered")
    return f"{text}, {totals.get('dwell', 0) / visits:,.1f} s a visit" if visits else text
