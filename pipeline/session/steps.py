"""The steps of postprocessing, in their order."""

from collections.abc import Iterator

from pipeline.analytics.alerts import Alerts
from pipeline.analytics.blur import Blur, UnseenParents, WeakBoxes
from pipeline.analytics.functions import FunctionStep
from pipeline.analytics.ignore import Ignore
from pipeline.analytics.rows import Rows
from pipeline.analytics.speed import Speed
from pipeline.analytics.stamps import Stamps
from pipeline.analytics.tracking import Tracking
from pipeline.config.settings import Settings
from pipeline.core.heads import ClassHead, TextHead
from pipeline.core.steps import Step
from pipeline.session.resolver import Resolver


def make_steps(settings: Settings, resolver: Resolver) -> list[Step]:
    names, blurred, is_stored = resolver.names, resolver.blurred, bool(settings.store)
    of_frames = {name: alert for name, alert in settings.alerts.items() if not alert.down}
    steps = [
        WeakBoxes(blurred, settings.max_detections, resolver.blurred_parents) if blurred else None,
        Ignore(),
        _function("on_detect", settings, resolver),
        Tracking(resolver.reid, only_moving=settings.moving, has_a_store=is_stored),
        Speed(settings.ground, settings.cameras),
        *_second_models(resolver),
        _rows(resolver, is_stored=is_stored) if settings.objects or is_stored else None,
        Alerts(of_frames, settings.timezone, names.labels),
        _function("on_frame", settings, resolver),
        Blur(blurred, resolver.blur_conf) if blurred else None,
        Stamps() if settings.stamps_events else None,
    ]
    return [step for step in steps if step is not None]


def _function(setting: str, settings: Settings, resolver: Resolver) -> Step | None:
    function = getattr(settings, setting)
    return None if function is None else FunctionStep(setting, function, resolver.names)


def _rows(resolver: Resolver, *, is_stored: bool) -> Step:
    readers = [s for s in resolver.second_models if isinstance(s.head, ClassHead | TextHead)]
    voted = [step.name for step in readers if not step.cropping.reuse]
    return Rows([step.name for step in readers], voted, is_stored=is_stored)


def _second_models(resolver: Resolver) -> Iterator[Step]:
    for step in resolver.second_models:
        yield step
        if step.finds_any_of(resolver.blurred):
            yield WeakBoxes(resolver.blurred, second=step.rule)
    if resolver.blurred_parents:
        yield UnseenParents(resolver.blurred, resolver.usual_conf)
