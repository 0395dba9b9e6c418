"""What `render` takes beside the settings of a run."""

from typing import NamedTuple


class Highlights(NamedTuple):
    """Which stretches are kept."""

    around_s: float
    only_events: bool


class RenderOptions(NamedTuple):
    """The command's own flags."""

    config: str | None = None
    stream: str | None = None  # the video's name in the results
    highlights: Highlights | None = None
    at: float | None = None  # the time of the one frame that a picture shows
