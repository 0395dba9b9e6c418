"""What some tests need. They skip without it, unless PIPELINE_REQUIRE names it."""

import os
import shutil
from functools import cache
from pathlib import Path

import pytest

from pipeline.models import default
from pipeline.models.fetch import is_downloaded

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("PIPELINE_DATA") or ROOT.parent / "shared/data")
KINDS = {"gpu", "data", "servers", "tensorrt", "download", "programs"}
REQUIRED = set(filter(None, os.environ.get("PIPELINE_REQUIRE", "").replace(" ", "").split(",")))
if REQUIRED - KINDS:
    raise pytest.UsageError(f"PIPELINE_REQUIRE takes {sorted(KINDS)}, not {REQUIRED - KINDS}")


def need(kind, available, reason):
    __tracebackhide__ = True
    if not available:
        (pytest.fail if kind in REQUIRED else pytest.skip)(f"needs {kind}: {reason}")


@cache
def _why_no_gpu():
    try:
        from pipeline.backends.tensorrt.library import load_library
        from pipeline.gpu.device import Gpu

        load_library()
        Gpu(0).close()
    except Exception as error:
        return str(error)
    return None


def need_gpu():
    need("gpu", _why_no_gpu() is None, _why_no_gpu())


def need_program(name):
    path = shutil.which(name)
    need("programs", path, f"{name} is not on the PATH")
    return path


def need_download(model=default):
    """The model is large, so only those who have it or ask for it run its tests."""
    is_there = is_downloaded(model.REPOSITORY, model.REVISION)
    need("download", is_there or "download" in REQUIRED, f"{model.REPOSITORY} is not downloaded")
