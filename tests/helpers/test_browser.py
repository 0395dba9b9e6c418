"""The helper that steers Chromium."""

import pytest

from tests.helpers.browser import ChromiumError, chromium


def test_a_question_outlasts_a_redirect_and_another_failure_is_named(tmp_path):
    (tmp_path / "a.html").write_text("<p>Leaving")
    (tmp_path / "b.html").write_text("<p>Arrived")
    with chromium(tmp_path) as page:
        page.visit((tmp_path / "a.html").as_uri())
        leave = "new Promise(() => location.replace('b.html'))"  # it is never answered
        assert page.ask(f"location.href.endsWith('b.html') || {leave}") is True
        with pytest.raises(ChromiumError, match=r"Runtime\.evaluate: Object reference chain"):
            page.ask("window")
