"""The tracker on its own."""

from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from pipeline import InputError, Tracker
from pipeline.analytics import tracker as tracker_module
from pipeline.analytics.kernels.assignment import assign
from tests.helpers import mot
from tests.helpers.needs import need


def box(x, y=100, width=40, height=100):
    return [x, y, x + width, y + height]


def feed(tracker, *boxes, score=0.9, classes=None, time=None):
    return tracker.update(boxes, [score] * len(boxes), classes, time).tolist()


@given(st.integers(0, 12), st.integers(0, 12), st.floats(0.1, 1), st.integers(0, 2**32 - 1))
def test_the_assignment_is_as_good_as_scipys(rows, columns, density, seed):
    random = np.random.default_rng(seed)
    gains = random.integers(1, 6, (rows, columns)) / 7 * (random.random((rows, columns)) < density)
    starts = np.concatenate([[0], (gains > 0).sum(1).cumsum()]).astype(np.int64)
    chosen = assign(starts, np.nonzero(gains)[1].copy(), gains[gains > 0], columns)
    taken = chosen[chosen >= 0]
    assert len(set(taken)) == len(taken)
    best = gains[linear_sum_assignment(gains, maximize=True)].sum()
    assert gains[chosen >= 0, taken].sum() == pytest.approx(best)


def test_two_who_pass_each_other_keep_their_ids():
    tracker = Tracker()
    for step in range(60):
        assert feed(tracker, box(5 * step), box(300 - 5 * step, 104)) == [1, 2]


@pytest.mark.parametrize(("hidden_frames", "expected"), [(30, 1), (90, 1), (270, 2)])
def test_a_hidden_object_is_recovered_for_a_while(hidden_frames, expected):
    tracker = Tracker(30)
    for step in range(30 + hidden_frames):
        feed(tracker, *[box(3 * step)] * (step < 30))
    assert [feed(tracker, box(3 * (step + more))) for more in range(1, 9)][-1] == [expected]


def test_a_weak_box_keeps_a_track_and_starts_none():
    tracker = Tracker()
    feed(tracker, box(0))
    for step in range(100):
        assert feed(tracker, box(step), box(500), score=0.3) == [1, -1]


def test_a_flicker_gets_no_id_and_a_doubtful_object_gets_one_in_time():
    tracker = Tracker()
    feed(tracker)
    ids = [feed(tracker, box(0), *[box(500)] * (step == 0), score=0.65) for step in range(5)]
    assert ids[0] == [-1, -1] and ids[-1] == [1]


def test_it_steps_by_timestamps():
    tracker = Tracker()
    for time in (0, 0.03, 0.07, 0.1, 0.13, 0.17, 0.2, 0.7, 0.73, 1.4, 1.41):
        assert feed(tracker, box(150 * time), time=time) == [1]


def test_a_long_time_half_hidden_does_not_delay_an_id():
    tracker = Tracker()
    feed(tracker)
    for score in [0.62] + [0.3] * 300:
        assert feed(tracker, box(0), score=score) == [-1]
    assert feed(tracker, box(0)) == [1]


@pytest.mark.parametrize("rate", [2, 30])
@pytest.mark.parametrize("stride", [30, 60, 120])
def test_a_fast_object_keeps_its_id(rate, stride):
    tracker = Tracker(rate)
    assert [feed(tracker, box(stride * step)) for step in range(10)] == [[1]] * 10


def test_a_gap_ends_tracks_and_a_time_lapse_does_not():
    tracker = Tracker()
    ids = [feed(tracker, box(0), time=time)[0] for time in (0, 60, 120, 180, 3600)]
    assert ids == [1, 1, 1, 1, 2]


def test_a_jolt_of_the_camera_changes_no_id():
    tracker, places = Tracker(), [(0, 0), (70, 20), (200, 150), (330, 40), (400, 260)]
    for step in range(20):
        boxes = [box(x + 60 * (step > 9), y, 30, 60 + y / 5) for x, y in places]
        assert feed(tracker, *boxes) == [1, 2, 3, 4, 5]


def test_classes_keep_objects_apart_yet_a_wavering_class_does_not_break_a_track():
    tracker = Tracker()
    assert feed(tracker, box(0), box(8), classes=[0, 1]) == [1, 2]
    assert feed(tracker, box(2), box(6), classes=[1, 0]) == [2, 1]
    tracker = Tracker()
    assert [feed(tracker, box(step), classes=[step % 2]) for step in range(6)] == [[1]] * 6


def test_its_state_is_bounded(monkeypatch):
    tracker = Tracker()
    for step in range(3000):
        feed(tracker, box(step % 100 * 500))
    assert len(tracker._tracklets.table) <= 128 and len(tracker._objects.table) <= 512
    monkeypatch.setattr(tracker_module, "MOST_SLOTS", 40)
    assert sorted(feed(Tracker(), *(box(50 * i) for i in range(50)))) == [-1] * 10 + [*range(1, 41)]


@given(st.lists(st.lists(st.tuples(*[st.integers(0, 30)] * 5), max_size=12), max_size=12))
def test_no_id_is_given_twice_in_a_frame(frames):
    tracker = Tracker(conf=0.3)
    for rows in frames:
        rows = np.reshape(rows, (-1, 5))
        ids = tracker.update(rows[:, :4], rows[:, 4] / 30)
        assert len(set(ids[ids > 0])) == (ids != -1).sum()
        assert (ids[(rows[:, 2:4] <= rows[:, :2]).any(1)] == -1).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2, 3, 4], [0.9]), "shapes"),
        (([box(0)], [0.9, 0.8]), "shapes"),
        (([box(0)], [0.9], ["cat"]), "numbers"),
        (([box(np.nan)], [0.9]), "not finite"),
        (([box(0)], [0.9], [0], -1), "time goes from 0.0 to -1"),
    ],
)
def test_bad_input_is_refused_and_loses_nothing(arguments, message):
    tracker = Tracker()
    feed(tracker, box(0))
    with pytest.raises(InputError, match=message):
        tracker.update(*arguments)
    assert feed(tracker, box(1)) == [1]


def test_hota_on_mot17(data, tmp_path):
    need("programs", find_spec("trackeval"), "pip install --no-deps trackeval")
    assert np.mean([mot.hota(data / "mot" / name, tmp_path) for name in mot.MOT17]) >= 62.7
