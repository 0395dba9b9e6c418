"""From the paths, folders and globs that users give, to named streams."""

import glob
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

from pipeline.config.cameras import CameraSettings
from pipeline.config.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from pipeline.config.text import printable
from pipeline.config.urls import without_secrets
from pipeline.errors import InputError, SourceError, reason
from pipeline.runtime.host import core_count
from pipeline.sources.camera.address import Address, is_camera
from pipeline.sources.file.video import VideoFile
from pipeline.sources.images import Images
from pipeline.sources.pipe import STANDARD_INPUT, Pipe, is_pipe

log = logging.getLogger(__name__)

FileSource = VideoFile | Images


class SourceSpec(NamedTuple):
    """One stream: a video, any number of images, or a camera, which has no paths."""

    name: str
    paths: list[str]
    pipe: Pipe | None = None
    camera: CameraSettings | None = None


def find_streams(
    arguments: Sequence[str], cameras: Mapping[str, CameraSettings] | None = None
) -> list[SourceSpec]:
    if not arguments and not cameras:
        raise InputError("There is nothing to read. Give a video, an image, a folder or a camera.")
    found: list[SourceSpec] = []
    loose_images: list[str] = []
    for argument in arguments:
        kind = _kind(argument)
        if kind == "camera":
            found.append(_unnamed_camera(argument))
        elif kind == "pipe":
            if arguments.count(argument) > 1:
                raise InputError(f"The pipe {argument} can be read only once. Give it once.")
            name = "stdin" if argument == STANDARD_INPUT else argument
            # As a path, standard input shows whether an output is the file that feeds it.
            path = "/dev/stdin" if argument == STANDARD_INPUT else argument
            found.append(SourceSpec(name, [path], Pipe(argument)))
        elif kind == "other":
            found += _expand(argument)
        elif _is_image(argument):
            # A glob that the shell has expanded is one stream, like a quoted one.
            if not loose_images:
                found.append(SourceSpec(argument, loose_images))
            loose_images.append(argument)
        else:
            found.append(SourceSpec(argument, [argument]))
    if len(loose_images) > 1:
        found = [f._replace(name="images") if f.paths is loose_images else f for f in found]
    given_names = [named(name, camera) for name, camera in (cameras or {}).items()]
    return _with_short_names(found, set(cameras or ())) + given_names


def named(name: str, camera: CameraSettings) -> SourceSpec:
    """A video file may stand in for a camera."""
    kind = _kind(camera.url)
    if kind not in ("camera", "file"):
        raise InputError(f"The url of {name} is no URL, local camera or video file. Check it.")
    return SourceSpec(name, [] if kind == "camera" else [camera.url], camera=camera)


def _unnamed_camera(argument: str) -> SourceSpec:
    camera = CameraSettings(url=argument)
    address = Address(camera)
    if address.device and not Path(address.device).exists():
        raise InputError(f"There is no camera {address.device}. Check that it is plugged in.")
    return SourceSpec(address.name, [], camera=camera)


def open_sources(
    streams: Sequence[SourceSpec], *, may_all_fail: bool = False
) -> list[FileSource | SourceError]:
    """Each file's source, or why it is unusable."""
    with ThreadPoolExecutor(core_count()) as pool:
        try:
            sources = list(pool.map(_open, streams))
        except BaseException:
            for pipe in filter(None, (stream.pipe for stream in streams)):
                pipe.interrupt()
            raise
    if not may_all_fail and all(isinstance(source, SourceError) for source in sources):
        raise none_readable(list(map(str, sources)))
    return sources


def none_readable(faults: Sequence[str]) -> InputError:
    others = f" The other {len(faults) - 1} cannot be read either." if faults[1:] else ""
    return InputError(f"{faults[0]}{others}")


def _open(stream: SourceSpec) -> FileSource | SourceError:
    try:
        if stream.pipe:
            return VideoFile(stream.pipe, stream.name)
        if _is_image(stream.paths[0]):
            return Images(stream.paths, stream.name)
        return VideoFile(stream.paths[0], stream.name)
    except SourceError as error:
        return error


def _kind(argument: str) -> Literal["file", "pipe", "camera", "other"]:
    path = Path(argument)
    try:
        if is_camera(argument):
            return "camera"
        if is_pipe(argument):
            return "pipe"
        if path.exists() and not path.is_file() and not path.is_dir():
            raise InputError(f"{argument} is a device. Give a file, a folder or a glob.")
        return "file" if path.is_file() else "other"
    except (OSError, ValueError) as error:
        cause = reason(error)
    # Out here, or the first exception would travel along, with what may be a mistyped URL.
    raise InputError(f"Cannot read {without_secrets(argument)}: {cause}. Check the path.")


def _expand(argument: str) -> list[SourceSpec]:
    folder = Path(argument)
    if folder.is_dir():
        try:
            paths = [str(path) for path in folder.iterdir() if not path.name.startswith(".")]
        except OSError as error:
            raise InputError(f"Cannot read {argument}: {reason(error)}. Check the path.") from None
        name, advice = argument, f" For its subfolders, give '{folder / '**' / '*'}'."
    else:
        paths = glob.glob(argument, recursive=True)  # noqa: PTH207  (it may be absolute)
        if not paths:
            what = "No file matches" if set("*?") & set(argument) else "There is no file or folder"
            raise InputError(f"{what} {without_secrets(argument)}. Check the path.")
        name, advice = "images", " Check the pattern."
    paths = sorted((path for path in paths if Path(path).is_file()), key=name_order)
    images = [path for path in paths if _is_image(path)]
    videos = [path for path in paths if is_video(path)]
    if not images and not videos:
        raise InputError(f"{argument} holds no videos or images.{advice}")
    if others := [Path(path).name for path in sorted(set(paths) - {*images, *videos})]:
        shown = ", ".join(others[:3]) + (f" and {len(others) - 3} more" if others[3:] else "")
        log.info("In %s, left out as neither video nor image: %s.", argument, shown)
    return [SourceSpec(name, images)] * bool(images) + [SourceSpec(path, [path]) for path in videos]


def is_video(path: str) -> bool:
    return Path(path).suffix.lower() in VIDEO_SUFFIXES


def _is_image(path: str) -> bool:
    return Path(path).suffix.lower() in IMAGE_SUFFIXES


def name_order(path: str) -> tuple[list[str | int], str]:
    """As file managers sort: frame2 before frame10."""
    parts = re.split(r"([0-9]+)", path)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path


def _with_short_names(streams: list[SourceSpec], taken: set[str]) -> list[SourceSpec]:
    """The file's or folder's own name; its path where names clash; a number where paths do."""
    short = [s.name if s.camera else Path(s.name).absolute().name or s.name for s in streams]
    spellings = Counter(name for name, _ in set(zip(short, (s.name for s in streams), strict=True)))
    repeats: Counter[str] = Counter()
    renamed = []
    for stream, own in zip(streams, short, strict=True):
        name = base = own if spellings[own] == 1 else stream.name
        while name in taken:
            repeats[base] += 1
            name = f"{base}#{repeats[base] + 1}"
        taken.add(name)
        renamed.append(stream._replace(name=printable(name)))
    return renamed
