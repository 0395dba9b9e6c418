"""The parts of the page, which share one script."""

import re
from collections import Counter

from pipeline.site.web.document import page_and_policy


def test_no_two_parts_declare_one_name():
    """Of two functions, a browser would quietly take the last."""
    page, _ = page_and_policy()
    names = Counter(re.findall(r"^(?:async function|function|class|const|let) (\w+)", page, re.M))
    assert len(names) > 50 and [name for name, count in names.items() if count > 1] == []
