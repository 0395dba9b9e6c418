"""Video inference at the hardware's limit. Start with `Pipeline`."""

from pipeline.analytics.tracker import Tracker
from pipeline.api import Pipeline
from pipeline.errors import InputError, PipelineError, RunError
from pipeline.frames import Batch, Classes, Detections, Frame

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Classes",
    "Detections",
    "Frame",
    "InputError",
    "Pipeline",
    "PipelineError",
    "RunError",
    "Tracker",
]
