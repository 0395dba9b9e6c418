"""Any model: its output tensors go to the user's own code. Never chosen unasked."""

from pipeline.core.heads import RawHead
from pipeline.models.families.base import PICKS_ROWS, UNIT_STRETCHED, Family

RAW = Family(
    "raw",
    UNIT_STRETCHED,
    lambda model: RawHead(PICKS_ROWS in model.metadata),
    lambda _: False,
    layout="any",
)
