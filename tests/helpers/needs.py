"""What some tests need. They skip without it, unless PIPELINE_REQUIRE names it."""

import os
import shutil
from functools import cache
from pathlib import Path

import pytest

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


def need_download():
    """The default model is large, so only those who have it or ask for it run its tests."""
    from huggingface_hub import try_to_load_from_cache

    from pipeline.models.default import REPOSITORY, REVISION

    cached = try_to_load_from_cache(REPOSITORY, "model.safetensors", revision=REVISION)
    need("download", cached or "download" in REQUIRED, "run make demo first")
