"""Video inference at the hardware's limit. Start with `Pipeline`."""

from pipeline.analytics.tracker import Tracker
from pipeline.api import Pipeline, Predictor, annotate
from pipeline.core.detections import Detections
from pipeline.core.results import Batch, Classes, Frame
from pipeline.errors import InputError, PipelineError, RunError

__version__ = "0.2.0"
__all__ = [
    "Batch",
    "Classes",
    "Detections",
    "Frame",
    "InputError",
    "Pipeline",
    "PipelineError",
    "Predictor",
    "RunError",
    "Tracker",
    "annotate",
]
