"""Runs the command as a user does, in a process of its own."""

import subprocess
import sys


def command_line(*arguments):
    return [sys.executable, "-m", "pipeline", *map(str, arguments)]


def pipeline(*arguments, **options):
    return subprocess.run(command_line(*arguments), capture_output=True, text=True, **options)
