"""Files with odd times, shapes and sound come out of `render` and `redact` as out of `run`."""

import subprocess

import av
import numpy as np
import pytest

from pipeline import Pipeline
from pipeline.config.loading import load_settings
from pipeline.transcode.options import Highlights, RenderOptions
from pipeline.transcode.redact import Redaction, RedactOptions
from pipeline.transcode.render import Rendering
from tests.helpers import media
from tests.helpers.needs import DATA, need
from tests.transcode.helpers import write_lines

pytestmark = pytest.mark.timeout(300)
MAKER = DATA.parent / "make-odd-videos"


def loudness(path):
    """For each 5 ms from the first picture on, by FFmpeg alone. None without sound."""
    zero, samples = media.times_of(path)[0] or 0, np.zeros(8000 * 4)
    with av.open(path) as container:
        if not container.streams.audio:
            return None
        resampler = av.AudioResampler("flt", "mono", 8000)
        for frame in (own for f in container.decode(audio=0) for own in resampler.resample(f)):
            if (at := round((frame.time - zero) * 8000)) >= 0:
                samples[at : at + frame.samples] = frame.to_ndarray()[0][
                    : max(0, len(samples) - at)
                ]
    return np.abs(samples).reshape(-1, 40).mean(axis=1)


def lag_s(one, other):
    one, other = one - one.mean(), other - other.mean()
    return (np.correlate(one, other, "full").argmax() - len(other) + 1) * 0.005


@pytest.mark.slow
def test_they_keep_their_timestamps_and_their_sound(toy, tmp_path):
    need("data", MAKER.exists(), f"there is no {MAKER}")
    odd, results = tmp_path / "odd", tmp_path / "a.jsonl"
    subprocess.run(
        ["bash", MAKER, DATA / "clips/dog-with-sound.mp4", odd], check=True, capture_output=True
    )
    sources = [path for path in sorted(odd.iterdir()) if not path.name.startswith(("bad", "MANI"))]
    quickly, with_sound = {"preset": "ultrafast", "output_size": 160}, 0
    Pipeline(sources, toy, output=tmp_path / "run", jsonl=results, **quickly).run()
    settings = load_settings(
        None, {"sources": sources, "model": toy, "output": tmp_path / "redact", **quickly}
    )
    redaction = Redaction(settings, None, RedactOptions())
    redaction.find(lambda _: None)
    redaction.hide(lambda: None)
    assert not redaction.blank_frames and len(sources) == 29
    for source in sources:
        ran, drawn, hidden, cut = (
            tmp_path / f"{kind}/{source.stem}.mp4" for kind in ("run", "render", "redact", "cut")
        )
        settings = load_settings(None, {"sources": source, "output": drawn, **quickly})
        Rendering(settings, str(results), RenderOptions()).run(lambda: None)
        assert media.times_of(drawn) == media.times_of(hidden) == media.times_of(ran), source
        if (sound := loudness(ran)) is None:
            continue
        with_sound += 1
        assert (
            media.payloads(drawn, "audio")
            == media.payloads(hidden, "audio")
            == media.payloads(ran, "audio")
        ), source
        lines = [own for own in media.read_lines(results) if own["stream"] == source.name]
        for own in lines:
            own["detections"] = [{"box": [0, 0, 9, 9]}] * (own is lines[30])
        write_lines(one := tmp_path / "one.jsonl", lines)
        settings = load_settings(None, {"sources": source, "output": cut, **quickly})
        Rendering(
            settings, str(one), RenderOptions(highlights=Highlights(0.6, only_events=False))
        ).run(lambda: None)
        assert lag_s(sound, loudness(cut)) == pytest.approx(lines[15]["time"], abs=0.025), source
    assert with_sound >= 3
