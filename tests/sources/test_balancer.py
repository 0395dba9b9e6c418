"""Cameras share NVDEC and idle cores, and shed their load evenly. The CPU stands in for NVDEC."""

import time
from contextlib import closing, suppress
from itertools import pairwise
from types import SimpleNamespace

import av
import pytest

from pipeline.config.cameras import CameraSettings
from pipeline.media import native
from pipeline.runtime.overload import Overload
from pipeline.runtime.statistics import StreamStatistics
from pipeline.sources.camera import balancer as balancing
from pipeline.sources.camera.address import Address
from pipeline.sources.camera.balancer import Balancer
from pipeline.sources.camera.connection import Connection, ConnectionLostError
from pipeline.sources.camera.decoding import CameraDecoder
from pipeline.sources.pacing import PacketGate
from tests.helpers import media
from tests.helpers.servers import eventually
from tests.helpers.watching import scene_of, watching


def test_cameras_move_between_decoders_without_losing_a_frame(
    toy, mediamtx, camera_clip, monkeypatch
):
    load, moves, new_decoder = [100], [], CameraDecoder._new_decoder

    def start_nvdec(self, packets):
        moves.append("nvdec")
        self._use(new_decoder(self, on_nvdec=False))
        return [frame for packet in packets for frame in self.decoder.decode(packet)]

    def note(self, *, on_nvdec):
        moves.append("cpu")
        return new_decoder(self, on_nvdec=on_nvdec)

    use = Balancer.use
    monkeypatch.setattr(Balancer, "use", lambda self, *_: use(self, SimpleNamespace(bus_id=""), 4))
    monkeypatch.setattr(balancing, "decoder_load", lambda _: lambda: load[0])
    monkeypatch.setattr(CameraDecoder, "_start_nvdec", start_nvdec)
    monkeypatch.setattr(CameraDecoder, "_new_decoder", note)
    url = mediamtx.publish("a", camera_clip)
    with watching(model=toy, cameras={"a": url, "b": url}, device="cpu") as run:
        run.more("a", 30)
        load[0] = 10
        run.more("a", 30)
    assert (moves.count("cpu"), moves.count("nvdec"), moves[-1]) == (2, 4, "nvdec")
    for frames in run.frames.values():
        assert len({(scene_of(frame) - frame.index) % 48 for frame in frames}) == 1


def test_a_crowd_that_wastes_its_frames_decodes_fewer_and_recovers(monkeypatch):
    monkeypatch.setattr(balancing, "_TICK_S", -1)
    streams = {str(n): StreamStatistics(str(n)) for n in range(20)}
    balancer = Balancer(streams)
    for lag, drops, shrinks in ((0, 1, False), (0.01, 0, False), (0.01, 1, True), (1, 0, True)):
        balancer.share = 1
        for _ in range(10):
            if drops:
                streams["0"].drop("overload")
            balancer.note(time.monotonic() - lag)
        assert (balancer.share < 0.8) == shrinks
    for _ in range(50):
        balancer.note(time.monotonic())
    assert balancer.share == 1


def test_a_share_is_the_start_of_each_gop():
    passed, decoder = [], av.CodecContext.create("h264", "r")
    gate, admitted = PacketGate(lambda: passed.append(1)), []
    for index in range(30):
        packet = av.Packet(b"a")
        packet.is_keyframe = index % 10 == 0
        admitted += [index] * gate.admit(packet, time.monotonic(), decoder, 0.5)
    assert admitted == [*range(16), *range(20, 26)] and len(passed) == 8


@pytest.fixture
def long_gops(tmp_path):
    """48 scenes at 25 a second, with a keyframe at every twelfth."""
    options, times = {"g": "12", "bf": "0", "sc_threshold": "0"}, range(0, 48 * 40, 40)
    scenes = map(media.scene, range(48))
    return media.write_video(tmp_path / "gops.mp4", scenes, times_ms=list(times), options=options)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["natively", "by PyAV", "recording"])
def test_a_crowd_sheds_the_same_frames_wherever_they_are_skipped(
    toy, mediamtx, long_gops, tmp_path, monkeypatch, way
):
    skipped, note_skipped = [], PacketGate.note_skipped

    def note(self, count):
        skipped.append(count)
        note_skipped(self, count)

    monkeypatch.setattr(PacketGate, "note_skipped", note)
    monkeypatch.setattr(balancing, "_CROWD", 1)
    monkeypatch.setattr(Balancer, "_decide", lambda self: setattr(self, "share", 0.25))
    if way == "by PyAV":
        monkeypatch.setattr(native, "can_demux_live", lambda: False)
    more = {"record": tmp_path / "record"} if way == "recording" else {}
    url = mediamtx.publish("a", long_gops)
    with watching(model=toy, cameras={"a": url}, device="cpu", **more) as run:
        run.more("a", 50)
    # The length of a GOP is known only after the first.
    scenes = [scene_of(frame) for frame in run.frames["a"]][24:]
    assert {scene % 12 for scene in scenes} == {0, 1, 2, 3}
    assert {(b - a) % 48 for a, b in pairwise(scenes)} == {1, 9}
    [stream] = run.video.stats()["streams"]
    gaps = sum((b - a) % 48 - 1 for a, b in pairwise(map(scene_of, run.frames["a"])))
    assert gaps <= stream["undecoded"] + stream["dropped"] <= gaps + 12
    assert any(skipped) == (way == "natively")


def test_skipping_an_old_gop_leaves_the_one_that_is_being_read(mediamtx, long_gops):
    address = Address(CameraSettings(url=mediamtx.publish("a", long_gops)))
    eventually(lambda: _can_open(address))
    with closing(Connection(address, 10, watched=False)) as connection:
        while not connection.next_packet()[0].is_keyframe:
            pass
        eventually(lambda: connection._packets.count > 12)
        connection.skip_rest_of_gop()
        assert [connection.next_packet()[2] for _ in range(48)] == [0] * 48


def _can_open(address):
    with closing(Connection(address, 10, watched=False)) as trial, suppress(ConnectionLostError):
        return trial.video()


@pytest.mark.parametrize("cause", ["decoding", "the model"])
def test_the_run_says_what_is_overloaded(cause, caplog):
    overload, stats = Overload(), StreamStatistics("a")
    for look in range(30):
        if look == 3 or look > 20:
            stats.health.pass_over() if cause == "decoding" else stats.drop("overload")
        overload.look_at([stats], "the model")
        assert overload.cause == (cause if look > 26 else None)
    assert caplog.text.count(f"as {cause} cannot keep up") == 1
