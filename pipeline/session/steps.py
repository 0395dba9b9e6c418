"""The steps of postprocessing, in their order."""

import inspect
from pkgutil import resolve_name

from pipeline.config.settings import Settings
from pipeline.core.steps import Step
from pipeline.models.selection import ClassNames

# Each is a `Step` class, or a function that gives a step or None. Its parameters name what it
# needs: any setting, or `names` for the run's class names.
STEPS = (
    "pipeline.analytics.ignore:Ignore",
    "pipeline.analytics.functions:before_tracking",
    "pipeline.analytics.tracking:Tracking",
    "pipeline.analytics.functions:before_outputs",
)


def make_steps(settings: Settings, names: ClassNames) -> list[Step]:
    steps = []
    for make in map(resolve_name, STEPS):
        needs = inspect.signature(make).parameters
        steps.append(make(*(names if n == "names" else getattr(settings, n) for n in needs)))
    return [step for step in steps if step is not None]
