"""Times as people type them."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from pipeline import InputError
from pipeline.config.times import moment_of, zone_of

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize(
    "text",
    [
        *("2026-01-31 14:00", "2026-01-31T14:00:00", "2026/1/31 2pm", "31.01.2026, 14.00"),
        *("31/01/2026 14:00", "1/31/2026 2:00 PM", "2026-01-31 13:00 UTC", "20260131T130000Z"),
        " 2026-01-31t08:00-05:00 ",
    ],
)
def test_spellings_of_one_moment(text):
    assert moment_of(text, BERLIN, "") == datetime(2026, 1, 31, 13, tzinfo=UTC).timestamp()


def test_days_and_times_ago():
    assert moment_of("today", None, "") - moment_of("Yesterday", None, "") in (82800, 86400, 90000)
    assert moment_of("2h ago", None, "") == pytest.approx(datetime.now().timestamp() - 7200, abs=60)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01/02/2026", "day or the month"),
        ("2026-10-25 02:30", "twice"),
        ("2026-03-29 02:30", "not at all"),
        *((text, "is no time") for text in ("2026-02-30", "31.01.26", "soon", "5", "")),
    ],
)
def test_what_is_ambiguous_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        moment_of(text, BERLIN, "--since")


@pytest.mark.parametrize("name", ["Europe/Berln", "../../etc/passwd", "Europe", ""])
def test_an_unknown_zone(name):
    with pytest.raises(InputError, match="no time zone"):
        zone_of(name)
