"""When recorded files began, so that their frames and events have a time of day."""

import time
from collections.abc import Iterable

from pipeline.config.settings import Settings
from pipeline.config.times import moment_of, zone_of
from pipeline.errors import InputError
from pipeline.session.streams import AnySource
from pipeline.sources.file.video import VideoFile
from pipeline.sources.images import Images


def origins_of(settings: Settings, sources: Iterable[AnySource]) -> dict[str, float]:
    """Seconds since 1970, by stream. Pipes and arrays without one are taken to happen now."""
    origins = _stated(settings, sources)
    for name, origin in origins.items() if settings.store_retention else ():
        # Without its events, the store could not tell that it has counted this file before.
        if origin < time.time() - (settings.store_retention or 0):
            raise InputError(f"{name} is older than store_retention. Give a longer one, or none.")
    return origins


def _stated(settings: Settings, sources: Iterable[AnySource]) -> dict[str, float]:
    recorded = [source for source in sources if not source.is_live]
    if settings.recorded_at:
        if len(recorded) != 1:
            raise InputError(
                f"recorded_at says when one file began, and there are {len(recorded)}. "
                "Give each file a run of its own."
            )
        zone = zone_of(settings.timezone)
        return {recorded[0].name: moment_of(settings.recorded_at, zone, "recorded_at")}
    if not (settings.store or any(alert.hours for alert in settings.all_alerts)):
        return {}
    origins = {}
    for source in recorded:
        is_file = isinstance(source, VideoFile) and isinstance(source.origin, str)
        if isinstance(source, VideoFile) and source.created_at:
            origins[source.name] = source.created_at
        elif is_file or isinstance(source, Images):
            raise InputError(
                f"{source.name} does not say when it was recorded. "
                "Give its start, as in --recorded-at '2026-01-31 14:00'."
            )
    return origins
