"""What the server may ask of a run."""

from collections.abc import Mapping
from typing import Any, Protocol

from pipeline.config.cameras import CameraSettings
from pipeline.core.protocols import Picture
from pipeline.core.results import Frame


class Control(Protocol):
    """A run, as the live page sees it. From any thread."""

    def report(self) -> dict[str, Any]: ...

    def add_camera(self, name: str, camera: CameraSettings) -> None: ...

    def update_camera(self, name: str, changes: Mapping[str, Any]) -> None: ...

    def remove_camera(self, name: str) -> None: ...

    def preview(self, name: str) -> tuple[Picture, Frame] | None:
        """Raises `KeyError` for an unknown stream."""
