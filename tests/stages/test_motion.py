"""The model is spared the frames in which nothing has changed."""

import cv2
import numpy as np
import pytest

from pipeline import Pipeline
from pipeline.backends.thumbnails import thumbnail_of
from pipeline.core.arrays import ArrayPicture
from pipeline.core.motion import MotionGate
from tests.helpers import media

RATE = 25


def looks(draw, seconds, noise=6):
    """For each frame of a noisy street, whether the model sees it."""
    random, gate = np.random.default_rng(0), MotionGate()
    street = cv2.resize(random.integers(60, 160, (18, 32), np.uint8), (960, 540))
    grain = random.normal(0, noise, (540 + 200, 960)).astype(np.int16)
    seen = []
    for index in range(seconds * RATE):
        picture = street.copy()
        draw(picture, index / RATE)
        picture = (picture + grain[random.integers(200) :][:540]).clip(0, 255).astype(np.uint8)
        seen.append(gate.lets_through(thumbnail_of(ArrayPicture(picture)), index / RATE))
    return np.array(seen)


@pytest.mark.parametrize("noise", [0, 6, 15])
def test_noise_does_not_wake_it_and_it_still_looks_now_and_then(noise):
    assert np.flatnonzero(looks(lambda *_: None, 7, noise)).tolist() == [0, 50, 100, 150]


@pytest.mark.parametrize("decimals", [0, 3])
def test_a_burnt_in_clock_does_not_defeat_it(decimals):
    def clock(picture, time):
        cv2.putText(
            picture, f"12:00:{time * 1.003:0{3 + decimals}.{decimals}f}", (20, 40), 0, 1, 255, 2
        )

    assert looks(clock, 20)[5 * RATE :].mean() < 0.15


@pytest.mark.parametrize("top", [10, 300])
def test_a_small_slow_walker_wakes_it(top):
    def walker(picture, time):
        x = round(300 + 5 * time)
        picture[top : top + 20, x : x + 8] = 30

    assert looks(walker, 10)[RATE:].mean() > 0.95


def test_results_are_repeated_while_it_is_still_and_the_same_while_it_moves(toy, device, tmp_path):
    scenes = [0] * 45 + list(range(1, 11)) + [10] * 45
    paths = [media.write_video(tmp_path / f"{n}.mp4", map(media.scene, scenes)) for n in "ab"]

    def mark(frame):
        frame.detections.xyxy += 1  # which must not add up over the repeats

    with Pipeline(
        paths, toy, motion=True, track=True, device=device, batch=4, on_detect=mark
    ) as video:
        for frame in video:
            np.testing.assert_allclose(
                frame.detections.xyxy - 1, [media.box_in(scenes[frame.index])], atol=1
            )
    for ledger in video.stats()["streams"]:
        assert ledger["delivered"] == 100 and 70 < ledger["unchanged"] <= 89


def test_a_change_of_settings_is_not_hidden_by_a_repeat(toy):
    def still():
        for index in range(400):
            if index == 20:
                video.update_camera("arrays", classes="green")
            yield media.scene(0)[..., ::-1]

    video = Pipeline(still(), toy, motion=True, frame_rate=1000)
    counts = [len(frame.detections) for frame in video]
    assert (counts[0], sum(counts[20:])) == (1, 0)


@pytest.mark.parametrize("apart_s", [0.3, 1, 2.5])
def test_a_busy_road_at_the_edge_is_no_clock(apart_s):
    def road(picture, time):
        for x in range(round(400 * (time % apart_s)), 960, round(400 * apart_s)):
            picture[20:40, x : x + 50] = 250

    assert looks(road, 12)[5 * RATE :].mean() > 0.95
