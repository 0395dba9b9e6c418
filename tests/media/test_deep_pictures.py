"""Pictures of more than 8 bits: a sensor's sliver is stretched, and a photograph is not."""

import av
import cv2
import numpy as np
import pytest

from pipeline import Pipeline

RAMP = np.tile(np.arange(256), (64, 1))


def seen(path, toy):
    *_, frame = Pipeline(path, toy, keep_frames=True, device="cpu")
    return frame.image()[..., 0]


def test_a_thermal_picture_finds_what_its_bytes_do(field, yolox):
    grey = cv2.imread(field / "street.png", cv2.IMREAD_GRAYSCALE)
    [plain], [thermal] = (Pipeline(one, yolox) for one in ([grey], field / "thermal.tiff"))
    assert len(thermal.detections) == pytest.approx(len(plain.detections), abs=1)
    assert len(plain.detections) > 8


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.tiff", np.uint16(7000 + 4 * RAMP)),
        ("a.png", np.uint16(7000 + 4 * RAMP)),
        ("twelve-bits.png", np.uint16(np.dstack([16 * RAMP] * 3))),
        ("alpha.png", np.uint16(np.dstack([*[16 * RAMP] * 3, 0 * RAMP + 65535]))),
        ("alpha.tiff", np.uint16(np.dstack([*[16 * RAMP] * 3, 0 * RAMP + 65535]))),
        ("kelvin.tiff", np.float32(280 + RAMP / 8)),
        ("celsius.tiff", np.int16(RAMP - 40)),
    ],
)
def test_measurements_are_stretched(toy, tmp_path, name, pixels):
    pixels = pixels.copy()
    pixels[:4] = -9999 if name == "kelvin.tiff" else 65535 if "twelve" in name else 0  # no data
    cv2.imwrite(tmp_path / name, pixels)
    np.testing.assert_allclose(seen(tmp_path / name, toy)[4:], RAMP[4:], atol=3)


@pytest.mark.parametrize("name", ["a.tiff", "a.png"])
def test_a_dull_photograph_keeps_its_brightness(toy, tmp_path, name):
    cv2.imwrite(tmp_path / name, np.uint16(257 * (50 + RAMP // 2)))
    np.testing.assert_allclose(seen(tmp_path / name, toy), 50 + RAMP // 2, atol=1)


@pytest.mark.parametrize("pixel_format", ["gray16le", "gbrp16le"])
def test_a_sensor_s_video_is_stretched_too(toy, tmp_path, pixel_format):
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10, width=256, height=64, pix_fmt=pixel_format)
        for _ in range(3):
            frame = av.VideoFrame.from_ndarray(np.uint16(7000 + 4 * RAMP), "gray16le")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    np.testing.assert_allclose(seen(tmp_path / "a.mkv", toy), RAMP, atol=3)
