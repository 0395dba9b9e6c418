"""Any model: its output tensors go to the user's own code. Never chosen unasked."""

from pipeline.core.heads import RawHead
from pipeline.models.families.base import UNIT_STRETCHED, Family

RAW = Family("raw", UNIT_STRETCHED, lambda _: RawHead(), lambda _: False)
