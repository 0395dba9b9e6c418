"""`pipeline batch --ray`, on a real cluster inside namespaces of its own."""

import json
import os
import secrets
import subprocess
import sys

import pytest

from tests.helpers import media
from tests.helpers.archives import make_archive, results_in
from tests.helpers.command import pipeline
from tests.helpers.needs import ROOT, need, need_program

# Its own processes too, so that all of Ray ends with it.
NAMESPACES = ["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.mark.slow
def test_a_node_that_dies_halfway_changes_no_result(toy, tmp_path):
    unshare = [need_program("unshare"), *NAMESPACES]
    can_unshare = not subprocess.run([*unshare, need_program("ip"), "-V"]).returncode
    need("servers", can_unshare, "this user may not make namespaces")
    clip = media.write_video(tmp_path / "clip.mp4", map(media.scene, range(150)))
    make_archive(tmp_path / "in", clip, 24)
    arguments = ["batch", tmp_path / "in", "-m", toy, "--track", "--device", "cpu"]
    assert pipeline(*arguments, "--out", tmp_path / "local").returncode == 0
    quick = {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "1000"}
    login = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    run = subprocess.run(
        [*unshare, sys.executable, "-m", "tests.helpers.ray_story", tmp_path / "ray", *arguments],
        cwd=ROOT,
        env=os.environ | quick | login | {"RAY_USAGE_STATS_ENABLED": "0", "PYTHONUNBUFFERED": "1"},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert run.returncode == 0, run.stderr
    story = json.loads(run.stdout)
    assert story["status"] == 0 and story["finished_at_the_kill"] < 24, story["messages"]
    assert "Workers on Ray: 2" in story["messages"] and "crashed" in story["messages"]
    assert json.loads(story["report"])["done"] == 24
    assert results_in(tmp_path / "ray") == results_in(tmp_path / "local")
