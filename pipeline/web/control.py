"""What the server may ask of a run."""

from collections.abc import Mapping
from typing import Any, Protocol

from pipeline.config.cameras import CameraSettings
from pipeline.core.protocols import Picture
from pipeline.core.results import Frame


class Editing(Protocol):
    """Changes to cameras. `add` and `update` return why a restart would lose theirs, or None."""

    def describe(self, name: str) -> dict[str, Any]: ...

    def add(self, name: str, camera: CameraSettings) -> str | None: ...

    def update(self, name: str, changes: Mapping[str, Any], version: str | None) -> str | None:
        """Raises `ConflictError` if the camera's version is another."""

    def remove(self, name: str) -> None: ...


class Control(Protocol):
    """A run, as the live page sees it. From any thread."""

    @property
    def edits(self) -> Editing: ...

    def report(self) -> dict[str, Any]: ...

    def lives(self) -> dict[str, str]:
        """For each stream, a text that changes when its name comes to mean another."""

    def choices(self, name: str) -> dict[str, Any]: ...

    def preview(self, name: str) -> tuple[Picture, Frame] | None:
        """Raises `KeyError` for an unknown stream."""

    def trial(self, name: str, picture: Picture) -> Frame:
        """What the stream's model finds there, of every class and at a low threshold."""
