"""Each source has a beep at the time of its frame 10."""

import av
import pytest

from pipeline import Pipeline
from tests.helpers import media


def with_sound(path, **sound):
    return media.write_video(path, map(media.scene, range(20)), sound=sound)


@pytest.mark.parametrize(
    ("source", "sound", "output", "written"),
    [
        ("a.mp4", {"codec": "aac"}, "b.mp4", "aac"),
        ("a.mp4", {"codec": "aac", "start": 0.5}, "b.mp4", "aac"),
        ("a.ts", {"codec": "aac"}, "b.mp4", "aac"),
        ("a.ts", {"codec": "aac"}, "b.mkv", "aac"),
        ("a.mkv", {"codec": "libopus"}, "b.mp4", "opus"),
        ("a.mov", {"codec": "pcm_s16le"}, "b.mkv", "pcm_s16le"),
        ("a.mov", {"codec": "pcm_s16le"}, "b.mp4", "aac"),
        ("a.mov", {"codec": "pcm_mulaw", "rate": 8000}, "b.mp4", "aac"),
        ("a.mkv", {"codec": "pcm_s16le", "start": 0.5}, "b.mp4", "aac"),
        ("a.mkv", {"codec": "pcm_s16le", "rate": 44100, "gap": (0.3, 0.7)}, "b.mp4", "aac"),
        ("a.mp4", {"codec": "aac"}, "b.webm", "opus"),
    ],
)
def test_sound_stays_with_its_frame(device, toy, tmp_path, source, sound, output, written):
    path = with_sound(tmp_path / source, **sound)
    Pipeline(path, toy, device=device, output=tmp_path / output, overlay=tmp_path / "o.mkv").run()
    assert media.read_sound(tmp_path / output)[0] == written
    for name in (output, "o.mkv"):
        _, beeps, end = media.read_sound(tmp_path / name)
        assert beeps == pytest.approx([1], abs=0.03)
        assert end == pytest.approx(2, abs=0.08)


def test_sound_is_copied_bit_for_bit_with_its_language(toy, tmp_path):
    path = with_sound(tmp_path / "a.mp4", codec="aac", end=30)
    Pipeline(path, toy, output=tmp_path / "b.mp4", every=3).run()
    assert media.payloads(tmp_path / "b.mp4", "audio") == media.payloads(path, "audio")
    with av.open(str(tmp_path / "b.mp4")) as container:
        assert container.streams.audio[0].language == "fra"


@pytest.mark.parametrize("limit", [{"max_frames": 15}, {"duration": 1.5}])
def test_a_run_that_ends_early_ends_its_sound_there(toy, tmp_path, limit):
    path = with_sound(tmp_path / "a.mp4", codec="aac")
    Pipeline(path, toy, output=tmp_path / "b.mp4", **limit).run()
    assert 1.48 < media.read_sound(tmp_path / "b.mp4")[2] < 1.63


def test_joined_recordings_keep_their_sound(toy, tmp_path):
    path = with_sound(tmp_path / "a.ts", codec="aac")
    path.write_bytes(path.read_bytes() * 3)
    Pipeline(path, toy, output=tmp_path / "b.mp4").run()
    assert media.read_sound(tmp_path / "b.mp4")[1] == pytest.approx([1, 3, 5], abs=0.03)
