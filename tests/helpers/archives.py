"""Archives for `pipeline batch`, and what it made of them."""

import shutil
from pathlib import Path


def make_archive(folder, clip, count):
    paths = [folder / f"{number % 3}/{number}.mp4" for number in range(count)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(clip, path)
    return paths


def results_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".pipeline" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def finished_count(folder):
    return len(list(Path(folder).glob(".pipeline/done/*")))
