"""The helper that steers Chromium."""

import pytest

from tests.helpers.browser import ChromiumError, chromium
from tests.helpers.servers import eventually


def test_a_question_outlasts_a_redirect_and_another_failure_is_named(tmp_path):
    (tmp_path / "a.html").write_text("<p>Leaving")
    (tmp_path / "b.html").write_text("<p>Arrived")
    with chromium(tmp_path) as page:
        page.visit((tmp_path / "a.html").as_uri())
        leave = "new Promise(() => location.replace('b.html'))"  # it is never answered
        assert page.ask(f"location.href.endsWith('b.html') || {leave}") is True
        with pytest.raises(ChromiumError, match=r"Runtime\.evaluate: Object reference chain"):
            page.ask("window")


@pytest.mark.parametrize("moves_at", ["aiming", "pointerdown"])
@pytest.mark.parametrize("as_phone", [False, True], ids=["desktop", "phone"])
def test_a_click_follows_a_button_that_moves_and_hits_nothing_else(tmp_path, moves_at, as_phone):
    (tmp_path / "a.html").write_text("""<meta name="viewport" content="width=device-width">
      <style>button { height: 80px; width: 100%; }</style>
      <body onclick="clicked.push(event.target.id)"><button id="wanted">Save</button><script>
      const clicked = [];
      const above = Object.assign(document.createElement("button"), {id: "other"});
      const move = () => above.isConnected || wanted.before(above);
      </script>""")
    with chromium(tmp_path) as page:
        page.visit((tmp_path / "a.html").as_uri(), as_phone=as_phone)
        if moves_at == "aiming":
            page.ask("wanted.scrollIntoView = () => queueMicrotask(move)")
        else:
            page.ask("wanted.onpointerdown = move")
        page.click("#wanted")
        assert eventually(lambda: page.ask("clicked")) == ["wanted"] and page.count("#other")
