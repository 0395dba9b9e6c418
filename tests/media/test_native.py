"""Packets that are read in bulk are those that PyAV reads."""

import errno
from itertools import islice

import av
import pytest

from pipeline.media import native
from tests.helpers import media


def described(packet):
    times = packet.pts, packet.dts, packet.duration, packet.time_base
    extras = [bytes(side_data) for side_data in packet.iter_sidedata()]
    return packet.stream.index, *times, packet.pos, packet.is_keyframe, bytes(packet), extras


@pytest.fixture(scope="module", params=["mp4", "mkv", "ts"])
def video(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("demux") / f"a.{request.param}"
    sound = {"codec": "aac", "end": 15}
    return str(media.write_video(path, map(media.scene, range(150)), sound=sound))


@pytest.mark.parametrize("tracks", [1, 2])
def test_packets_are_pyav_s_and_those_that_are_kept_never_change(video, tracks):
    with av.open(video) as file:
        expected = [described(p) for p in file.demux(*list(file.streams)[:tracks]) if p.size]
    with av.open(video) as file:
        assert (
            list(map(described, native.demux_in_bulk(file, list(file.streams)[:tracks])))
            == expected
        )
    with av.open(video) as file:
        kept = list(islice(native.demux_in_bulk(file, list(file.streams)[:tracks]), 70, None, 7))
        assert list(map(described, kept)) == expected[70::7]


def test_objects_are_used_again(video, monkeypatch):
    made, new = [], native.new_packet
    monkeypatch.setattr(native, "new_packet", lambda: made.append(1) or new())
    with av.open(video) as file:
        count = sum(1 for _ in native.demux_in_bulk(file, file.streams))
    assert count > 5 * native._AT_ONCE and len(made) <= 2 * native._AT_ONCE


def test_an_error_comes_after_the_packets_before_it(video, monkeypatch):
    read = native.native_loops.read
    with av.open(video) as file:
        packets = native.demux_in_bulk(file, file.streams)
        next(packets)
        monkeypatch.setattr(native.native_loops, "read", lambda *a: (read(*a)[0] // 2, -errno.EIO))
        count = 1
        with pytest.raises(av.FFmpegError) as caught:
            for _ in packets:
                count += 1
    assert isinstance(caught.value, OSError) and count == native._AT_ONCE * 3 // 2


def test_a_track_that_appears_late_is_passed_over(tmp_path):
    path = media.write_video(tmp_path / "a.flv", map(media.scene, range(150)))
    sound = b"\x3e" + bytes(4)  # one sample of PCM
    tag = b"\x08" + len(sound).to_bytes(3) + (15_000).to_bytes(3) + bytes(4) + sound
    path.write_bytes(path.read_bytes() + tag + len(tag).to_bytes(4))
    for read in (native.demux, native.demux_in_bulk):
        with av.open(str(path)) as file:
            assert not file.streams.audio
            assert sum(bool(packet.size) for packet in read(file, list(file.streams))) == 150


def test_a_closed_file_is_not_read(video):
    with av.open(video) as file:
        packets = native.demux_in_bulk(file, list(file.streams))
        list(islice(packets, native._AT_ONCE))
    with pytest.raises(ValueError, match="closed"):
        next(packets)
