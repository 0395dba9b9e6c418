"""The steps of postprocessing, in their order."""

import inspect
from pkgutil import resolve_name

from pipeline.analytics.blur import Blur, UnseenParents, WeakBoxes
from pipeline.analytics.rows import Rows
from pipeline.analytics.tracking import Tracking
from pipeline.config.settings import Settings
from pipeline.core.heads import ClassHead, TextHead
from pipeline.core.steps import Step
from pipeline.session.resolver import Resolver

# Each is a `Step` class, or a function that gives a step, None or a list. Its parameters name
# what it needs: any setting, `names` for the run's class names, or the `resolver`.
STEPS = (
    "pipeline.session.steps:weak_boxes",
    "pipeline.analytics.ignore:Ignore",
    "pipeline.analytics.functions:before_tracking",
    "pipeline.session.steps:tracking",
    "pipeline.analytics.speed:Speed",
    "pipeline.session.steps:second_models",
    "pipeline.session.steps:rows",
    "pipeline.session.alerts:frame_alerts",
    "pipeline.analytics.functions:before_outputs",
    "pipeline.session.steps:blur",
    "pipeline.analytics.stamps:stamps",
)


def make_steps(settings: Settings, resolver: Resolver) -> list[Step]:
    steps, own = [], {"names": resolver.names, "resolver": resolver}
    for make in map(resolve_name, STEPS):
        needs = inspect.signature(make).parameters
        made = make(*(own[n] if n in own else getattr(settings, n) for n in needs))
        steps += made if isinstance(made, list) else [made]
    return [step for step in steps if step is not None]


def tracking(resolver: Resolver, moving: bool, store: str | None) -> Step:
    return Tracking(resolver.reid, only_moving=moving, has_a_store=bool(store))


def rows(resolver: Resolver, objects: str | None, store: str | None) -> Step | None:
    readers = [s for s in resolver.second_models if isinstance(s.head, ClassHead | TextHead)]
    voted = [step.name for step in readers if not step.cropping.reuse]
    step = Rows([step.name for step in readers], voted, is_stored=bool(store))
    return step if objects or store else None


def second_models(resolver: Resolver) -> list[Step]:
    steps: list[Step] = []
    for step in resolver.second_models:
        steps.append(step)
        if step.rule and step.rule.reported & set(resolver.blurred):
            steps.append(WeakBoxes(resolver.blurred, second=step.rule))
    return steps + [UnseenParents(resolver.blurred, resolver.usual_conf)] * bool(
        resolver.blurred_parents
    )


def weak_boxes(resolver: Resolver, max_detections: int) -> Step | None:
    return (
        WeakBoxes(resolver.blurred, max_detections, resolver.blurred_parents)
        if resolver.blurred
        else None
    )


def blur(resolver: Resolver) -> Step | None:
    return Blur(resolver.blurred, resolver.blur_conf) if resolver.blurred else None
