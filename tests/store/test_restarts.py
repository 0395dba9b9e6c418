"""Whole runs that are killed, run out of room, or lose their camera."""

import json
import random
import resource
import signal
import subprocess
import time
import urllib.request
from collections import Counter
from contextlib import contextmanager, suppress

import psutil
import pytest
import yaml

from pipeline import Pipeline
from tests.helpers import media, servers, site
from tests.helpers.command import command_line
from tests.helpers.needs import ROOT
from tests.helpers.servers import eventually


@contextmanager
def running(folder, toy, camera, **settings):
    config = {"model": str(toy), "device": "cpu", "cameras": {"shop": camera}, "lines": site.DOOR}
    config |= {"on_detect": "tests.helpers.site:walker", "store": str(folder / "s.db"), **settings}
    (folder / "c.yaml").write_text(yaml.safe_dump(config))
    command = command_line("run", "-c", folder / "c.yaml")
    with psutil.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def started(db, process=None):
    assert not process or process.poll() is None, process.stderr.read()
    with suppress(Exception):  # it is not made yet
        return sum(alert["state"] == "started" for alert in site.stored(db, "alert"))
    return 0


@pytest.mark.slow
def test_twenty_kills_lose_no_alert_and_count_nothing_twice(toy, mediamtx, camera_clip, tmp_path):
    camera, db, lines = (
        mediamtx.publish("shop", camera_clip),
        tmp_path / "s.db",
        tmp_path / "r.jsonl",
    )
    chance, kills = random.Random(0), []
    with site.receiver() as hook:
        settings = {"alerts": {"in": {"line": "door"}}, "webhook": hook.url, "jsonl": str(lines)}
        for number in range(21):
            hook.status = 200 if number == 20 else chance.choice([200, 200, 503, None])
            before = started(db)
            with running(tmp_path, toy, camera, append=True, **settings) as process:
                eventually(lambda before=before, process=process: started(db, process) > before, 90)
                time.sleep(chance.uniform(0, 1.2))
                if number == 20:
                    eventually(lambda: not site.query(db, "SELECT * FROM outbox"))
                    process.send_signal(signal.SIGTERM)
                else:
                    kills.append(time.time())
                    process.kill()
                servers.assert_no_secret(process.communicate(timeout=30)[1])
            assert site.query(db, "PRAGMA integrity_check") == [("ok",)]
    crossings, alerts = site.stored(db, "crossed"), site.stored(db, "alert")
    ways = Counter(event["direction"] for event in crossings)
    assert site.query(db, "SELECT crossed_in, crossed_out FROM totals") == [
        (ways["in"], ways["out"])
    ]
    assert media.read_lines(lines)[-1]["counts"]["door"] == {"in": ways["in"], "out": ways["out"]}
    assert len({event["utc"] for event in crossings}) == len(crossings) >= 21
    assert [alert["state"] for alert in alerts] == ["started", "ended"] * 21
    assert list({event["id"]: event for event in hook.events}.values()) == alerts
    known = {event["id"] for event in crossings + alerts}
    for event in (e for line in media.read_lines(lines) for e in line.get("events", ())):
        if event["type"] != "gap" and event["id"] not in known:  # only in the last second
            assert any(0 <= kill - int(event["id"][:12], 16) / 1000 < 1 for kill in kills)
    assert servers.MARKER.encode() not in db.read_bytes()


def test_a_full_disk_is_reported_and_ridden_out(toy, mediamtx, camera_clip, tmp_path):
    camera = mediamtx.publish("shop", camera_clip)
    port, db = servers.reserved_port(), tmp_path / "s.db"

    def health():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/healthz") as answer:
            return json.load(answer)

    with running(tmp_path, toy, camera, serve=port, alerts={"in": {"line": "door"}}) as process:
        eventually(lambda: started(db, process), 90)
        process.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        assert eventually(lambda: health().get("faults"))[0].startswith("store: ")
        assert health()["status"] == "degraded"
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        eventually(lambda: health()["status"] == "ok")
        process.send_signal(signal.SIGTERM)
        log = process.communicate(timeout=30)[1]
    assert process.returncode == 0 and "Cannot write" in log
    ways = Counter(event["direction"] for event in site.stored(db, "crossed"))
    assert f"door: {ways['in']} in, {ways['out']} out" in log


@pytest.mark.slow
def test_a_camera_that_is_down_and_one_that_is_removed(toy, mediamtx, camera_clip, tmp_path):
    db, alerts = tmp_path / "s.db", {"down": {"down": True, "for": 1}, "seen": {"classes": "red"}}
    cameras = {"shop": mediamtx.url("shop")}

    def story():
        return [(alert["name"], alert["state"]) for alert in site.stored(db, "alert")]

    with Pipeline(
        model=toy, cameras=cameras, store=db, alerts=alerts, on_detect=site.walker
    ) as video:
        eventually(story)
        mediamtx.publish("shop", camera_clip)
        for _ in video:
            if len(story()) == 3:
                break
        video.remove_camera("shop")
        eventually(lambda: len(story()) == 4)
    assert story()[::3] == [("down", "started"), ("seen", "ended")] and ("down", "ended") in story()
    assert "no stream at that path" in site.stored(db, "alert")[0]["cause"]
