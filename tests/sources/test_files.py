import os
import struct
from fractions import Fraction

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import InputError, Pipeline
from pipeline.media.containers import stated_size
from pipeline.sources.discover import find_streams
from tests.helpers import media


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def files_of(*arguments):
    return [(stream.name, stream.paths) for stream in find_streams(arguments)]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_folder_is_its_images_in_name_order_and_each_video(here):
    touch(here / "in", "f10.jpg", "f2.PNG", "f1.jpg", "b.mp4", "a.MOV", "notes.txt", "._f1.jpg")
    assert files_of("in") == [
        ("in", ["in/f1.jpg", "in/f2.PNG", "in/f10.jpg"]),
        ("a.MOV", ["in/a.MOV"]),
        ("b.mp4", ["in/b.mp4"]),
    ]


def test_a_glob_gives_the_same_streams_quoted_or_not(here):
    touch(here, "a.jpg", "b.jpg", "x/c.mp4", "x/y/d.mp4")
    assert files_of("*.jpg") == files_of("a.jpg", "b.jpg") == [("images", ["a.jpg", "b.jpg"])]
    assert [stream.name for stream in find_streams(["**/*.mp4"])] == ["c.mp4", "d.mp4"]


def test_names_are_short_and_never_the_same(here):
    touch(here, "a/x.mp4", "b/x.mp4", "a/y[1].mp4")
    streams = find_streams(["a/x.mp4", "b/x.mp4", "a/y[1].mp4", "a/y[1].mp4"])
    assert [s.name for s in streams] == ["a/x.mp4", "b/x.mp4", "y[1].mp4", "y[1].mp4#2"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("missing.mp4", "no file or folder"),
        ("*.avi", "No file matches"),
        ("folder", "no videos or images"),
        ("empty.mp4", "is empty"),
        ("empty.png", "is empty"),
        ("text.mp4", "not a video"),
        ("text.jpg", "damaged|no picture|not a video"),
        ("text.txt", "no video|not a video"),
    ],
)
def test_an_unusable_source_is_refused(here, toy, source, cause):
    touch(here, "folder/notes.txt", "empty.mp4", "empty.png")
    for suffix in ("mp4", "jpg", "txt"):
        (here / f"text.{suffix}").write_text("some words\n" * 500)
    with pytest.raises(InputError, match=cause):
        Pipeline(source, toy)


@pytest.mark.parametrize(
    "name", ["a b:c [1] 100%d.PNG", "кадр 猫.jpg", os.fsdecode(b"caf\xe9.bmp")]
)
def test_any_file_name(here, toy, name):
    media.write_image(here / name, media.scene(4))
    [frame] = Pipeline(name, toy, jsonl="out.jsonl")
    media.assert_shows_scene(frame, 4)
    assert frame.file == name
    assert media.read_lines(here / "out.jsonl")[0]["file"] == name.replace("\udce9", "\\xe9")


def test_images_of_growing_sizes(device, toy, tmp_path):
    for index in range(12):
        media.write_image(
            tmp_path / f"{index}.png", media.scene(index).repeat(index + 1, 0).repeat(index + 1, 1)
        )
    frames = list(Pipeline(tmp_path, toy, device=device, batch=1))
    boxes = [frame.detections.xyxy[0] / (frame.index + 1) for frame in frames]
    np.testing.assert_allclose(boxes, [media.box_in(index) for index in range(12)], atol=1)


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt", "by_nvdec"),
    [
        ("a.mp4", "libx265", "yuv420p", True),
        ("a.mp4", "libx265", "yuv420p10le", True),
        ("a.webm", "libvpx-vp9", "yuv420p", True),
        ("a.h264", "libx264", "yuv420p", True),
        ("a.mp4", "libx264", "yuv444p", False),
        ("a.mkv", "ffv1", "yuv422p10le", False),
        ("a.mkv", "ffv1", "bgr0", False),
    ],
)
def test_codecs_and_pixel_formats(device, toy, tmp_path, name, codec, pix_fmt, by_nvdec):
    path = media.write_video(tmp_path / name, map(media.scene, range(6)), codec, pix_fmt)
    with Pipeline(path, toy, device=device) as video:
        frames = list(video)
    assert len(frames) == 6
    for frame in frames:
        media.assert_shows_scene(frame, frame.index)
    [ledger] = video.stats()["streams"]
    assert ledger["decoder"] == ("nvdec" if by_nvdec and device == "cuda" else "cpu")
    assert ledger["errors"] == 0


def test_what_nvdec_refuses_is_decoded_on_the_cpu(device, toy, tmp_path):
    tiny = media.write_video(tmp_path / "tiny.mp4", [media.scene(i)[::8, ::8] for i in range(6)])
    [ledger] = Pipeline(tiny, toy, device=device).run()["streams"]
    assert (ledger["delivered"], ledger["errors"], ledger["decoder"]) == (6, 0, "cpu")


@pytest.mark.parametrize(
    ("degrees", "mirrored"), [(90, False), (180, False), (270, False), (0, True), (90, True)]
)
def test_the_model_sees_what_a_player_shows(device, toy, tmp_path, degrees, mirrored):
    # A player turns anticlockwise by `degrees` and then mirrors; store the reverse.
    stored = np.rot90(media.scene(9)[:, :: -1 if mirrored else 1], -degrees // 90)
    path = media.write_video(
        tmp_path / "a.mp4", [stored], prepare=lambda s: s.set_display_rotation(degrees, mirrored)
    )
    [frame] = Pipeline(path, toy, device=device)
    media.assert_shows_scene(frame, 9)


def test_wide_pixels_are_made_square(device, toy, tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = media.write_video(tmp_path / "a.mp4", [media.scene(9)[:, ::2]], prepare=widen)
    [frame] = Pipeline(path, toy, device=device)
    media.assert_shows_scene(frame, 9)


def test_time_comes_from_the_timestamps(toy, tmp_path):
    times = [5000, 5040, 5080, 5500, 5540]
    path = media.write_video(tmp_path / "a.mkv", map(media.scene, range(5)), times_ms=times)
    assert [f.time for f in Pipeline(path, toy)] == pytest.approx([0, 0.04, 0.08, 0.5, 0.54])


@pytest.mark.parametrize("name", ["a.avi", "a.h264"])
def test_reordered_frames_without_timestamps_are_evenly_spaced(device, toy, tmp_path, name):
    def in_frames(stream):
        stream.time_base = stream.codec_context.time_base = Fraction(1, 10)

    scenes, times = map(media.scene, range(20)), list(range(20))
    options = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
    path = media.write_video(
        tmp_path / name, scenes, times_ms=times, options=options, prepare=in_frames
    )
    times = [frame.time for frame in Pipeline(path, toy, device=device)]
    assert times == pytest.approx(np.arange(20) / 10)


def test_a_size_change_in_a_joined_recording(device, toy, tmp_path):
    large = [media.scene(i).repeat(2, 0).repeat(2, 1) for i in range(8, 16)]
    parts = [map(media.scene, range(8)), large, map(media.scene, range(16, 24))]
    joined = b"".join(media.write_video(tmp_path / "a.ts", part).read_bytes() for part in parts)
    (tmp_path / "a.ts").write_bytes(joined)
    with Pipeline(tmp_path / "a.ts", toy, device=device) as video:
        frames = list(video)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(24) / 10)
    boxes = [f.detections.xyxy[0] * media.WIDTH / f.width for f in frames]
    np.testing.assert_allclose(boxes, [media.box_in(i) for i in range(24)], atol=1)
    assert frames[8].width == 2 * media.WIDTH
    assert video.stats()["streams"][0]["errors"] == 0


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(toy, tmp_path, orientation):
    jpeg = media.write_image(tmp_path / "a.jpg", media.scene(9)).read_bytes()
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, orientation, 0, 0)
    (tmp_path / "a.jpg").write_bytes(
        jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:]
    )
    [frame] = Pipeline(tmp_path / "a.jpg", toy, keep_frames=True)
    by_opencv = cv2.imread(str(tmp_path / "a.jpg"))
    assert frame.image().shape == by_opencv.shape
    assert cv2.absdiff(frame.image(), by_opencv).mean() < 0.5


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.mkv"])
def test_a_picture_above_the_limit_is_refused(toy, tmp_path, name):
    wide = np.zeros((16, 16_400, 3), np.uint8)
    if name == "a.mkv":
        media.write_video(tmp_path / name, [wide], "ffv1")
    else:
        media.write_image(tmp_path / name, wide)
    with pytest.raises(InputError, match="16400×16, and the limit is 16,384"):
        Pipeline(tmp_path / name, toy)


def test_a_png_that_claims_a_vast_size_is_refused_by_its_header(toy, tmp_path):
    png = media.write_image(tmp_path / "a.png", media.scene(0)).read_bytes()
    (tmp_path / "a.png").write_bytes(png[:16] + struct.pack(">II", 90_000, 90_000) + png[24:])
    with pytest.raises(InputError, match="90000×90000"):
        Pipeline(tmp_path / "a.png", toy)


@given(st.sampled_from([b"\xff\xd8", b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"]), st.binary())
def test_any_image_header_gives_a_size_or_none(start, rest):
    size = stated_size(start + rest)
    assert size is None or len(size) == 2
