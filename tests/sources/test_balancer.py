"""Cameras share NVDEC and idle cores, and shed their load evenly. The CPU stands in for NVDEC."""

import time
from types import SimpleNamespace

import av
import pytest

from pipeline.runtime.overload import Overload
from pipeline.runtime.statistics import StreamStatistics
from pipeline.sources.camera import balancer as balancing
from pipeline.sources.camera.balancer import Balancer
from pipeline.sources.camera.decoding import CameraDecoder
from pipeline.sources.pacing import PacketGate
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


@pytest.mark.parametrize("cause", ["decoding", "the model"])
def test_the_run_says_what_is_overloaded(cause, caplog):
    overload, stats = Overload(), StreamStatistics("a")
    for look in range(30):
        if look == 3 or look > 20:
            stats.health.pass_over() if cause == "decoding" else stats.drop("overload")
        overload.look_at([stats], "the model")
        assert overload.cause == (cause if look > 26 else None)
    assert caplog.text.count(f"as {cause} cannot keep up") == 1
