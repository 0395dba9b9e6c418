"""`pipeline doctor`."""

import logging

import typer

from pipeline.cli.flags import Verbose
from pipeline.cli.messages import reporting, show


def doctor(verbose: Verbose = False) -> None:
    """Check the installation, and run a self-test."""
    with reporting(verbose, usual_level=logging.WARNING):
        from pipeline.tools.doctor import examine

        states = set()
        for topic, state, text in examine():
            states.add(state)
            show(f"{state:9}{topic:15}{text}")
        if "problem" in states:
            raise typer.Exit(1)
