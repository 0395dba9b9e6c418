from contextlib import contextmanager

import pytest

from tests.helpers import numbered, site
from tests.helpers.browser import chromium, log_in
from tests.helpers.watching import watching


@pytest.fixture
def page(tmp_path):
    with chromium(tmp_path) as page:
        yield page
        assert not [problem for problem in page.problems if "exceptionDetails" in problem]
        assert not [problem for problem in page.problems if "Content Security" in problem]


@pytest.fixture(scope="module")
def minutes(tmp_path_factory):
    return site.recording(tmp_path_factory.mktemp("clip") / "a.mp4", 120)


@pytest.fixture
def editing(toy, minutes, page):
    @contextmanager
    def edit(own=None, clip=minutes, *, as_phone=False, **settings):
        cameras = {"a": {"url": clip, **(own or {})}}
        settings = {"token": "sesame", "realtime": True, "serve": 0} | settings
        with watching(model=toy, cameras=cameras, **settings) as run:
            run.url = run.video.stats()["serving"]
            page.visit(f"{run.url}#camera=a&edit", as_phone=as_phone)
            if settings["token"]:
                log_in(page)
            page.wait_for("+ line")
            yield run

    return edit


@pytest.fixture(scope="session")
def numbered_clip(tmp_path_factory):
    return numbered.write(tmp_path_factory.mktemp("clip") / "numbered.mp4")
