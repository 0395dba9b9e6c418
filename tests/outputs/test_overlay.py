import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest

from pipeline import InputError, Pipeline
from pipeline.render.style import class_rgb
from tests.helpers import media
from tests.helpers.needs import need_program

REORDERED = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}


def events_of(path):
    with av.open(str(path)) as container:
        packets = [packet for packet in container.demux(subtitles=0) if packet.size]
        return [(p.pts, p.pts + p.duration, bytes(p).decode()) for p in packets]


def rendered(path):
    """Every frame, with the subtitles drawn by libass."""
    command = [need_program("ffmpeg"), "-v", "error", "-i", path.name, "-fps_mode", "passthrough"]
    command += ["-vf", f"format=rgb24,subtitles={path.name}", "-f", "rawvideo", "-"]
    pixels = subprocess.run(command, cwd=path.parent, capture_output=True, check=True).stdout
    return np.frombuffer(pixels, np.uint8).reshape(-1, media.HEIGHT, media.WIDTH, 3)


def test_the_packets_are_the_sources_own(device, toy, clip, tmp_path):
    Pipeline(clip, toy, device=device, overlay=tmp_path / "a.mkv").run()
    assert media.payloads(tmp_path / "a.mkv") == media.payloads(clip)
    assert media.times_of(tmp_path / "a.mkv") == pytest.approx(media.times_of(clip))
    assert len(events_of(tmp_path / "a.mkv")) == 2 * 20


@pytest.mark.parametrize("name", ["a.h264", "a.avi", "a.ts"])
@pytest.mark.parametrize("max_frames", [None, 6])
def test_packets_get_the_times_of_their_pictures(device, toy, tmp_path, name, max_frames):
    def in_frames(stream):
        stream.time_base = stream.codec_context.time_base = Fraction(1, 10)

    scenes, times = map(media.scene, range(20)), list(range(20))
    source = media.write_video(
        tmp_path / name, scenes, times_ms=times, options=REORDERED, prepare=in_frames
    )
    Pipeline(source, toy, device=device, overlay=tmp_path / "b.mkv", max_frames=max_frames).run()
    written = media.read_video(tmp_path / "b.mkv")
    assert (max_frames or 20) <= len(written) <= (max_frames or 20) + 4
    for index, (time, picture) in enumerate(written[:max_frames]):
        assert time == pytest.approx(index / 10)
        assert np.abs(picture.astype(int) - media.scene(index)).mean() < 2


@pytest.mark.parametrize(("step_ms", "every"), [(100, 1), (8, 1), (700, 3)])
def test_a_player_draws_each_frames_own_boxes(toy, tmp_path, step_ms, every):
    times = [step_ms * index for index in range(12)]
    source = media.write_video(tmp_path / "a.mp4", map(media.scene, range(8, 20)), times_ms=times)
    Pipeline(source, toy, overlay=tmp_path / "b.mkv", every=every).run()
    pictures = rendered(tmp_path / "b.mkv")
    assert len(pictures) == 12
    for index, picture in enumerate(pictures):
        analysed = 8 + index // every * every
        for other in range(8, 20):
            x1, _, x2, y2 = media.box_in(other)
            edge = picture[y2 - 1, x1 + 6 : x2 - 6].mean(0)
            if other // 8 == analysed // 8:  # labels cover the row above
                assert np.allclose(edge, class_rgb(other % 3), atol=8) == (other == analysed)


def test_a_label_stays_text(toy, clip, tmp_path):
    def lit_pixels(name):
        (tmp_path / "names.txt").write_text(f"{name}\ngreen\nblue")
        Pipeline(clip, toy, labels=tmp_path / "names.txt", overlay=tmp_path / "a.mkv").run()
        label_row = rendered(tmp_path / "a.mkv")[9, :30]
        return np.nonzero(label_row.any(2))

    plain_rows, plain_columns = lit_pixels("a")
    rows, columns = lit_pixels(r"{\fs90}a\Nb\h")
    assert np.ptp(rows) == np.ptp(plain_rows)
    assert np.ptp(columns) > np.ptp(plain_columns) + 50


def test_what_cannot_be_copied_stops_no_other(toy, clip, tmp_path):
    wmv = media.write_video(tmp_path / "a.wmv", [media.scene(0)], "wmv2")
    with pytest.raises(InputError, match=r"wmv2 video of a\.wmv cannot be copied"):
        Pipeline(wmv, toy, overlay=tmp_path / "a.mkv")
    streams = Pipeline([wmv, clip], toy, overlay=tmp_path / "out").run()["streams"]
    assert [stream["errors"] for stream in streams] == [1, 0]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["clip.mkv"]
