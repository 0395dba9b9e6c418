"""The clock of a camera."""

import random
from itertools import pairwise

import pytest

from pipeline.media.timing import ClockCheck, LiveClock


def times(stamps, arrivals):
    clock = LiveClock()
    return [clock.advance(own, arrival, 0.1) for own, arrival in zip(stamps, arrivals, strict=True)]


@pytest.mark.parametrize("speed", [0.7, 0.99, 1.001, 1.05, 2])
def test_drift_is_followed_without_a_halt_or_a_leap(speed):
    jitter = random.Random(0)
    arrivals = [n / 10 + jitter.uniform(0, 0.08) for n in range(200_000)]
    found = times([speed * n / 10 for n in range(len(arrivals))], arrivals)
    steps = [after - before for before, after in pairwise(found)]
    assert min(steps) > 0.065 and max(steps) < 0.201
    assert abs(found[-1] - arrivals[-1]) < (8 if abs(speed - 1) > 0.1 else 3.5)


def test_bursts_leave_the_timestamps_as_they_are():
    stamps = [n / 10 for n in range(100)]
    assert times(stamps, [n // 8 * 0.8 for n in range(100)]) == pytest.approx(stamps)


def test_time_goes_on_across_a_leap_of_the_timestamps():
    stamps = [n / 5 + 3600 * (n >= 500) for n in range(600)]
    found = times(stamps, [n / 10 for n in range(600)])
    assert all(0.049 < after - before < 0.201 for before, after in pairwise(found))


@pytest.mark.parametrize("speed", [0, 0.1, 0.4, 3, 10])
def test_a_clock_that_is_far_off_is_soon_given_up(speed):
    jitter = random.Random(0)
    arrivals = [n / 10 + jitter.uniform(0, 0.02) for n in range(600)]
    found = times([speed * n / 10 for n in range(600)], arrivals)
    assert found[-1] == pytest.approx(60, abs=1.5)
    assert all(0.08 < after - before < 0.16 for before, after in pairwise(found[50:]))


@pytest.mark.parametrize(
    "arrival",
    [
        lambda t: max(t - 4, t / 100),  # the server starts with four seconds that it has kept
        lambda t: max(t, 23) if t > 20 else t,  # a stall, and then all at once
        lambda t: max(t, 23 + (t - 20) / 2) if t > 20 else t,  # likewise, on a slow link
    ],
)
def test_a_right_clock_is_believed_on_a_bad_network(arrival):
    check, arrivals = ClockCheck(), [arrival(n / 30) for n in range(3000)]
    steps = [check.corrected(1 / 30, after - before) for before, after in pairwise(arrivals)]
    assert set(steps) == {1 / 30}
