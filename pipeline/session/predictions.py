"""Wires a `Predictor`: a loaded model and its steps, with no sources and no outputs."""

from contextlib import ExitStack

from pipeline.config.settings import Settings
from pipeline.core.pictures import Size
from pipeline.models.model import Model
from pipeline.session.backend import load_model, open_backend, warm_up
from pipeline.session.models import FurtherModels
from pipeline.session.resolver import Resolver
from pipeline.session.steps import make_steps
from pipeline.stages.requests import RequestQueue


class Predictions:
    """Owns the backend, and the queue of requests in front of it."""

    def __init__(
        self, settings: Settings, model: Model | None = None, size: Size | None = None
    ) -> None:
        model = model or load_model(settings)
        further = FurtherModels(settings)
        resolver = Resolver(settings, model, further)
        self.names, steps = resolver.names, make_steps(settings, resolver)
        size = size or model.input_size(None)  # arrays may have any shape
        with ExitStack() as cleanup:
            ready = open_backend(model, settings, [size])
            cleanup.callback(ready.backend.close)
            further.load_steps(resolver.second_models, None, ready)
            warm_up(ready, ready.slots[size][0].capacity)
            for step in steps:
                step.prepare(resolver.top_level)
            self.queue = RequestQueue(
                ready.backend,
                size,
                ready.slots[size],
                resolver.top_level,
                steps,
                lambda: resolver.names.labels,
                keeps_frames=settings.keep_frames,
            )
            cleanup.callback(self.queue.close)
            self.close = cleanup.pop_all().close
