"""The files that a run writes, and those that were there before."""

import logging
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pipeline.errors import InputError, reason, writing

log = logging.getLogger(__name__)

STANDARD_OUTPUT = "-"


def check_outputs(outputs: Iterable[str], inputs: Iterable[str]) -> None:
    """Refuse outputs that would overwrite an input or each other. Touches nothing."""
    read = {_identity(path): path for path in inputs}
    written = set()
    for path in outputs:
        identity = _identity(path)
        if identity in read:
            raise InputError(f"The output {path} is also the input {read[identity]}. Rename it.")
        if os.path.isdir(path):  # noqa: PTH112  (unlike Path's, it never raises)
            raise InputError(f"The output {path} is a folder. Give a file's name.")
        if identity in written and path != os.devnull:
            raise InputError(f"Two outputs would be written to {path}. Give each its own name.")
        written.add(identity)


def _identity(path: str) -> object:
    """Equal for two names of one file, also through links."""
    try:
        status = Path(path).stat()
    except OSError:
        return os.path.realpath(path)
    except ValueError as error:
        raise InputError(f"{path!r} is not a valid path: {error}.") from None
    return status.st_dev, status.st_ino


class OutputFiles:
    """An earlier file at an output's path is kept aside until the run has succeeded."""

    def __init__(self) -> None:
        self.claimed: dict[str, None] = {}  # in order
        self._earlier: dict[Path, Path] = {}
        self._created: list[Path] = []

    def prepare(self, paths: Iterable[str], claim: Iterable[str]) -> None:
        """Make the folders, see that every path can be written, and claim some at once."""
        for step, some in ((self._try, paths), (self._claim, claim)):
            for path in some:
                try:
                    step(path)
                except OSError as error:
                    self.restore()
                    raise InputError(
                        f"Cannot write {path}: {reason(error)}. Choose another path."
                    ) from None

    def claim(self, path: str) -> None:
        """From any thread, just before writing."""
        with writing(path):
            self._claim(path)

    def claim_late(self, path: str) -> None:
        """Of a stream that is added to a run, which a failure here must leave as it is."""
        try:
            self._try(path)
            self._claim(path)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {reason(error)}.") from None

    def _try(self, name: str) -> None:
        path = Path(os.path.realpath(name))
        if Path(name).is_file():
            path.open("ab").close()  # a file that is read-only is not ours to replace
        elif not Path(name).exists():
            for folder in reversed([parent for parent in path.parents if not parent.exists()]):
                folder.mkdir()
                self._created.append(folder)
            path.touch()
            path.unlink()

    def _claim(self, name: str) -> None:
        if name in self.claimed:
            return
        self.claimed[name] = None
        if Path(name).exists() and not Path(name).is_file():
            return  # a pipe or a device
        path = Path(os.path.realpath(name))
        if path.exists():
            aside, number = path.with_name(f"{path.name}.previous"), 1
            while aside.exists():
                number += 1
                aside = path.with_name(f"{path.name}.previous{number}")
            self._earlier[path] = path.rename(aside)
        path.touch()
        self._created.append(path)

    def restore(self) -> None:
        """Leave everything as it was before."""
        for path in reversed(self._created):
            with suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()
        for path, aside in self._earlier.items():
            aside.replace(path)
        self._created, self._earlier = [], {}

    def finish(self, *, succeeded: bool) -> None:
        if succeeded:
            for aside in self._earlier.values():
                aside.unlink(missing_ok=True)
        elif self._earlier:
            (path, aside), *others = self._earlier.items()
            more = f", and likewise {len(others):,} more" if others else ""
            log.warning("The earlier %s is kept as %s%s.", path.name, aside, more)


def check_writable(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """For files that are written at the end of long work. Leaves everything as it was."""
    paths = [path for path in outputs if path and path != STANDARD_OUTPUT]
    check_outputs(paths, filter(None, inputs) if paths else ())
    files = OutputFiles()
    files.prepare(paths, claim=())
    files.restore()


def write_whole(path: str, content: bytes) -> None:
    """Write a file, or leave what was there."""
    files = OutputFiles()
    files.prepare([path], claim=[path])
    try:
        with writing(path):
            Path(path).write_bytes(content)
    except BaseException:
        files.restore()
        raise
    files.finish(succeeded=True)


class LineFile:
    """A file of lines that can be followed while it grows, and never ends in half a line."""

    def __init__(self, path: str, *, append: bool = False) -> None:
        self._name = "standard output" if path == STANDARD_OUTPUT else path
        self._length, mode = 0, "ab" if append else "wb"
        with writing(path):
            self._file = None if path == STANDARD_OUTPUT else Path(path).open(mode, buffering=0)  # noqa: SIM115
            if append and self._file and self._file.seekable():
                self._length = self._file.tell()

    def write(self, lines: bytes) -> None:
        with writing(self._name):
            if self._file is None:
                sys.stdout.buffer.write(lines)
                sys.stdout.buffer.flush()
                return
            written = 0
            try:
                while written < len(lines):
                    written += self._file.write(lines[written:])
            except OSError:
                with suppress(OSError):
                    self._file.truncate(self._length)
                raise
            self._length += written

    def close(self) -> None:
        if self._file:
            with writing(self._name):
                self._file.close()
