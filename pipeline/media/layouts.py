"""From FFmpeg's description of a frame to the layout that the kernels read."""

from functools import lru_cache
from typing import NamedTuple

import av
import numpy as np

from pipeline.core.pictures import RGB, Colour, Gamut, Layout, Matrix, Plane, Size


class _Channel(NamedTuple):
    """Where one colour component's samples lie in a frame's planes."""

    plane: int
    byte: int = 0
    step: int = 1


_PLANAR = (_Channel(0), _Channel(1), _Channel(2))
# The formats that the kernels read in place. Any other goes through FFmpeg's scaler first.
CHANNELS = {
    **{f"yuv{j}{sampling}p": _PLANAR for j in ("", "j") for sampling in (420, 422, 440, 444)},
    "nv12": (_Channel(0), _Channel(1, 0, 2), _Channel(1, 1, 2)),
    "p010le": (_Channel(0, 1, 2), _Channel(1, 1, 4), _Channel(1, 3, 4)),  # the high bytes
    "gray": (_Channel(0),) * 3,
    "rgb24": (_Channel(0, 0, 3), _Channel(0, 1, 3), _Channel(0, 2, 3)),
    "bgr24": (_Channel(0, 2, 3), _Channel(0, 1, 3), _Channel(0, 0, 3)),
}
PLANES = {name: range(channels[-1].plane + 1) for name, channels in CHANNELS.items()}

# FFmpeg's AVColorSpace and AVColorRange.
_MATRICES: dict[int, Matrix] = {1: "bt709", 4: "fcc", 5: "bt601", 6: "bt601", 7: "smpte240m"}
_MATRICES |= {9: "bt2020", 10: "bt2020"}
_LIMITED_RANGE, _FULL_RANGE = 1, 2
_BT709, _UNSTATED = 1, (0, 2, 3)  # as primaries and as transfer characteristics


class Orientation(NamedTuple):
    """What a player does to the stored picture, in this order."""

    transpose: bool = False
    mirror: bool = False
    flip: bool = False


class StoredPlane(NamedTuple):
    """A plane as it lies in memory, before any rotation."""

    offset: int  # of its lowest address
    pitch: int  # negative for rows stored bottom up
    width: int
    height: int


def orientation_of(frame: av.VideoFrame) -> Orientation:
    """From the display matrix, since the angle alone cannot tell a mirror from a half turn."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return Orientation()
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return Orientation(True, mirror=c < 0, flip=b < 0)
    return Orientation(False, mirror=a < 0, flip=d < 0)


def colour_of(frame: av.VideoFrame, pixel_format: str) -> Colour:
    # Players take an untagged picture as BT.709 if it is HD.
    is_hd = frame.width >= 1280 or frame.height >= 720
    return _colour(pixel_format, frame.colorspace, frame.color_range, is_hd)


@lru_cache(maxsize=256)
def _colour(pixel_format: str, colorspace: int, color_range: int, is_hd: bool) -> Colour:
    if pixel_format in ("rgb24", "bgr24"):
        return RGB
    if pixel_format == "gray":
        return Colour("rgb", full_range=color_range != _LIMITED_RANGE)
    matrix = _MATRICES.get(colorspace, "bt709" if is_hd else "bt601")
    return Colour(matrix, color_range == _FULL_RANGE or pixel_format.startswith("yuvj"))


def gamut_of(frame: av.VideoFrame) -> Gamut:
    tags = (frame.color_primaries, frame.color_trc)
    return Gamut(*(_BT709 if tag in _UNSTATED else tag for tag in tags))


@lru_cache(maxsize=256)
def layout_for(
    pixel_format: str,
    stored: tuple[tuple[int, int, int, int], ...],
    colour: Colour,
    orientation: Orientation,
    pixel_aspect: float,
) -> Layout:
    planes = [StoredPlane(*plane) for plane in stored]
    first, second, third = (
        _upright(planes[channel.plane], channel, orientation) for channel in CHANNELS[pixel_format]
    )
    width, height = max(1, round(planes[0].width * pixel_aspect)), planes[0].height
    size = Size(height, width) if orientation.transpose else Size(width, height)
    byte_count = max(plane.offset + abs(plane.pitch) * plane.height for plane in planes)
    return Layout((first, second, third), colour, size, byte_count)


def _upright(stored: StoredPlane, channel: _Channel, orientation: Orientation) -> Plane:
    offset = stored.offset + channel.byte
    plane = Plane(offset, channel.step, abs(stored.pitch), stored.width, stored.height)
    if stored.pitch < 0:
        plane = plane.flipped()
    if orientation.transpose:
        plane = plane.transposed()
    if orientation.mirror:
        plane = plane.mirrored()
    return plane.flipped() if orientation.flip else plane
