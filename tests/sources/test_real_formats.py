"""Real files, and odd ones derived from a real clip, against their manifest and ffprobe."""

import csv
import json
import subprocess
from fractions import Fraction

import cv2
import numpy as np
import pytest

from pipeline import InputError, Pipeline
from tests.helpers import media
from tests.helpers.needs import need, need_program

DAMAGED = {"truncated.mp4", "corrupt-middle.mp4", "mid-gop-start.ts"}


@pytest.fixture(scope="module")
def odd(data, tmp_path_factory):
    """Ready-made in the data's folder `odd`, for machines that have no FFmpeg programs."""
    if (data / "odd").is_dir():
        return data / "odd"
    script, folder = data.parent / "make-odd-videos", tmp_path_factory.mktemp("odd")
    need("data", script.is_file(), f"{script} is missing")
    need_program("ffmpeg")
    subprocess.run(["bash", script, data / "clips/dog-with-sound.mp4", folder], check=True)
    return folder


def by_stream(video):
    frames = {}
    for frame in video:
        frames.setdefault(frame.stream, []).append(frame)
    return frames


def overlap(frame, other):
    """Of the best box of one frame with its closest in the other, whatever their sizes."""
    [best], boxes = (
        f.detections.xyxy[rows] / np.tile((f.width, f.height), 2)
        for f, rows in ((frame, slice(1)), (other, slice(None)))
    )
    sides = np.minimum(best[2:], boxes[:, 2:]) - np.maximum(best[:2], boxes[:, :2])
    shared = sides.clip(0).prod(1)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1) + (best[2:] - best[:2]).prod()
    return (shared / (areas - shared)).max(initial=0)


@pytest.mark.slow
def test_the_odd_files_show_what_the_clean_one_shows(device, odd, yolox, tmp_path):
    with (odd / "MANIFEST.tsv").open() as file:
        manifest = list(csv.DictReader(file, delimiter="\t"))
    assert len(manifest) == 33
    paths = [odd / row["file"] for row in manifest]
    outputs = {"output": f"{tmp_path}/", "overlay": f"{tmp_path}/"}
    with Pipeline(paths, yolox, device=device, conf=0.1, keep_frames=True, **outputs) as video:
        frames = by_stream(video)
    ledgers = {stream["name"]: stream for stream in video.stats()["streams"]}
    clean = frames["clean.mp4"]
    for row, path in zip(manifest, paths, strict=True):
        name = row["file"]
        if name.startswith("bad-"):
            with pytest.raises(InputError, match=name):
                Pipeline(path, yolox, device=device)
            assert name not in frames
            continue
        own = frames[name]
        assert (len(own), f"{own[0].width}x{own[0].height}") == (int(row["frames"]), row["display"])
        assert ledgers[name]["errors"] == (name in DAMAGED), name
        first = 10 if name == "mid-gop-start.ts" else 0
        twins = [clean[f.index if "29.97" in name else first + round(25 * f.time)] for f in own]
        pairs = list(zip(twins, own, strict=True))
        overlaps = [overlap(*pair) for pair in pairs]
        small = [
            [cv2.resize(f.image(), (160, 90), interpolation=cv2.INTER_AREA) for f in pair]
            for pair in pairs[::7]
        ]
        difference = max(cv2.absdiff(*pair).mean() for pair in small)
        print(f"{name}: {ledgers[name]['decoder']}, IoU {np.mean(overlaps):.3f}, {difference:.1f}")
        assert np.mean(overlaps) > 0.9, name
        assert difference < 3, name
        for written in (tmp_path / f"{path.stem}.mp4", tmp_path / f"{path.stem}.mkv"):
            if name not in DAMAGED or written.suffix == ".mp4":
                assert media.times_of(written) == pytest.approx([f.time for f in own], abs=0.002)
            if name.startswith("audio-"):
                assert media.read_sound(written)[1] == pytest.approx([1], abs=0.04)


def probe(path):
    """The times and the shown size of the track that a player picks."""

    def ask(entries):
        command = [need_program("ffprobe"), "-v", "error", "-of", "json", "-select_streams", "V"]
        return json.loads(subprocess.check_output([*command, "-show_entries", entries, path]))

    streams = ask("stream:stream_side_data")["streams"]
    if not streams:
        return None
    track = max(streams, key=lambda s: (s["disposition"]["default"], s["width"]))
    frames = ask("frame=stream_index,width,height,best_effort_timestamp_time")["frames"]
    frames = [frame for frame in frames if frame["stream_index"] == track["index"]]
    aspect = Fraction(track.get("sample_aspect_ratio", "1:1").replace(":", "/")) or 1
    turned = any(data.get("rotation", 0) % 180 for data in track.get("side_data_list", ()))
    sizes = [[round(f["width"] * aspect), f["height"]][:: -1 if turned else 1] for f in frames]
    return [float(frame.get("best_effort_timestamp_time", "nan")) for frame in frames], sizes


@pytest.mark.slow
def test_real_files_give_the_frames_that_ffprobe_counts(device, data, toy):
    paths = sorted((data / "formats").iterdir())
    # As with the odd files, the answers may come ready-made.
    stored = data / "formats.json"
    truths = (
        json.loads(stored.read_text()) if stored.exists() else {p.name: probe(p) for p in paths}
    )
    with Pipeline(paths, toy, device=device) as video:
        frames = by_stream(video)
    assert len(frames) >= 12
    for ledger in video.stats()["streams"]:
        name = ledger["name"]
        print(f"{name}: {ledger['decoder']}")
        assert ledger["errors"] == (truths[name] is None), name
        times, sizes = truths[name] or ([], [])
        own = frames.get(name, [])
        assert [[frame.width, frame.height] for frame in own] == sizes, name
        if own and not np.isnan(times).any():
            assert [f.time for f in own] == pytest.approx(np.subtract(times, times[0]), abs=0.002)
