"""Checks the settings against the model and the streams, before anything is written."""

from collections.abc import Collection, Mapping

from pipeline.config.cameras import CameraSettings
from pipeline.config.settings import Settings
from pipeline.core.detections import DETAILS
from pipeline.core.heads import BoxHead, ClassHead, TextHead
from pipeline.core.steps import Step
from pipeline.core.stream_settings import StreamSettings
from pipeline.errors import InputError
from pipeline.models.model import Model
from pipeline.render.style import Choices, Style
from pipeline.session.alerts import check_alerts
from pipeline.session.models import FurtherModels
from pipeline.session.outputs import Outputs
from pipeline.session.outputs.base import Content
from pipeline.session.resolver import Resolver
from pipeline.session.steps import make_steps
from pipeline.session.streams import AnySource


def checked_parts(
    settings: Settings,
    model: Model,
    further: FurtherModels,
    outputs: Outputs,
    cameras: Mapping[str, CameraSettings],
    sources: Collection[AnySource] = (),
) -> tuple[Resolver, list[Step]]:
    """Checks all that depends on the model, for the streams of these names.

    The lines, zones and ground must fit one of `sources`. Each of the others gets an error later.
    """
    resolver = Resolver(settings, model, further)
    resolver.check_stream_names(cameras)
    texts = [*settings.zones, *settings.lines]
    resolved = {}
    for name, own in cameras.items():
        try:
            resolved[name] = resolver.resolve(name, own)
            texts += resolved[name].shapes
        except InputError as error:
            raise InputError(f"For {name}: {error}") from None
    if not isinstance(model.head(), BoxHead) and not all(a.down for a in settings.alerts.values()):
        raise InputError(f"{model.name} finds no boxes, so its only alert is down.")
    steps = make_steps(settings, resolver) + outputs.steps()
    check_alerts(settings, resolved, resolver.names.labels)
    texts = [*resolver.names.labels, *dict.fromkeys(texts)]
    seconds = resolver.second_models
    own_models = filter(None, (further.of_camera(own.model) for own in cameras.values()))
    heads = [model.head(), *(own.model.head() for own in own_models), *(s.head for s in seconds)]
    details = {name for head in heads if isinstance(head, BoxHead) for name in head.details}
    details |= {"parent" for step in seconds if step.rule}
    notes = tuple(step.name for step in seconds if isinstance(step.head, ClassHead | TextHead))
    content = Content(
        heads[0],
        any(step.adds_data for step in steps),
        Style(resolver.blurred, notes=notes).with_choices(
            settings.part(Choices), resolver.names.labels
        ),
        tuple(name for name in DETAILS if name in details),
    )
    outputs.check(content, texts)
    faults = [misfit(own, resolved[own.name]) for own in sources] if resolver.is_tracked else []
    if faults and all(faults):
        raise InputError(faults[0])
    return resolver, steps


def misfit(source: AnySource, settings: StreamSettings) -> str | None:
    """A camera has no `first` picture until it has answered."""
    first = getattr(source, "first", None)
    return settings.misfit(source.name, first.size) if first else None
