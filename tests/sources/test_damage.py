"""Damaged files give what can be decoded, and say what was lost."""

import os

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import Pipeline
from pipeline.sources.file.damage import missing_bytes
from tests.helpers import media


def packets_of(path):
    with av.open(str(path)) as container:
        return [(p.pos, p.size) for p in container.demux(video=0) if p.size]


@pytest.fixture
def keyframes(tmp_path):
    """Ten frames that decode on their own, with the index at the front."""
    options = {"options": {"g": "1"}, "container_options": {"movflags": "faststart"}}
    return media.write_video(tmp_path / "a.mp4", map(media.scene, range(10)), **options)


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_cut_file_gives_its_frames_and_an_error(device, toy, keyframes, share):
    start, size = packets_of(keyframes)[6]
    os.truncate(keyframes, start + int(share * size))
    [ledger] = Pipeline(keyframes, toy, device=device).run()["streams"]
    assert (ledger["delivered"], ledger["errors"]) == (6, 1)
    assert "missing" in ledger["error_messages"][0]


def test_decoding_goes_on_after_a_bad_packet(device, toy, keyframes):
    with keyframes.open("r+b") as file:
        file.seek(packets_of(keyframes)[3][0])
        file.write(b"\x7f\xff\xff\xff")
    with Pipeline(keyframes, toy, device=device) as video:
        assert [round(frame.time * 10) for frame in video] == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert video.stats()["streams"][0]["errors"] == 1


def test_a_bad_image_costs_only_itself(toy, tmp_path):
    paths = [media.write_image(tmp_path / f"{i}.jpg", media.scene(i)) for i in range(4)]
    paths[0].write_bytes(b"")
    os.truncate(paths[2], paths[2].stat().st_size * 2 // 3)
    with Pipeline(tmp_path, toy) as video:
        assert [frame.file for frame in video] == [str(paths[1]), str(paths[3])]
    assert video.stats()["streams"][0]["errors"] == 2


def noisy_scenes(count):
    noise = np.random.default_rng(0).integers(0, 40, (count, media.HEIGHT, media.WIDTH, 1))
    return [np.maximum(media.scene(i), noise[i]).astype(np.uint8) for i in range(count)]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mkv", "libx264"), ("a.webm", "libvpx"), ("a.avi", "mjpeg"), ("a.ts", "libx264")],
)
def test_a_half_copied_file_is_told_from_a_whole_one(device, toy, tmp_path, name, codec):
    pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    colour = {"color_range": "JPEG"} if codec == "mjpeg" else {}
    path = media.write_video(tmp_path / name, noisy_scenes(20), codec, pix_fmt, **colour)
    [whole] = Pipeline(path, toy, device=device).run()["streams"]
    assert (whole["delivered"], whole["errors"]) == (20, 0)
    os.truncate(path, packets_of(path)[12][0] + 1)
    [cut] = Pipeline(path, toy, device=device).run()["streams"]
    assert cut["delivered"] == 12
    assert "its end is missing" in cut["error_messages"][0]


@pytest.mark.parametrize("name", ["a.mkv", "a.ts"])
def test_a_hole_is_noticed_although_every_frame_decodes(device, toy, tmp_path, name):
    path = media.write_video(
        tmp_path / name,
        noisy_scenes(20),
        options={"g": "1"},
        container_options={"cluster_time_limit": "1"} if name == "a.mkv" else {},
    )
    places = [start for start, _ in packets_of(path)]
    margin = 8 if name == "a.mkv" else 0  # a block's own header
    with path.open("r+b") as file:
        file.seek(places[5] - margin)
        file.write(bytes(places[9] - places[5]))
    [ledger] = Pipeline(path, toy, device=device).run()["streams"]
    assert 14 <= ledger["delivered"] <= 16
    assert ledger["errors"] == 1


def test_a_start_between_keyframes_says_what_was_lost(device, toy, tmp_path):
    options = {"g": "10", "bf": "0", "sc_threshold": "0"}
    path = media.write_video(tmp_path / "a.ts", map(media.scene, range(20)), options=options)
    path.write_bytes(path.read_bytes()[packets_of(path)[4][0] :])
    [ledger] = Pipeline(path, toy, device=device).run()["streams"]
    assert ledger["delivered"] == 10
    assert "6 frames before its first keyframe" in ledger["error_messages"][0]


@given(
    st.sampled_from([b"RIFF", b"\x1a\x45\xdf\xa3\x18\x53\x80\x67", b"\x1a\x45\xdf\xa3", b""]),
    st.binary(),
)
def test_any_header_gives_a_count_of_missing_bytes(tmp_path_factory, start, rest):
    path = tmp_path_factory.getbasetemp() / "header"
    path.write_bytes(start + rest)
    assert missing_bytes(str(path)) >= 0
