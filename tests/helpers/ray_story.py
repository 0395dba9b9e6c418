"""Two Ray nodes, one of which dies. `tell` runs this where there is only loopback.

python -m tests.helpers.ray_story STORY FOLDER ARGUMENT...
"""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.helpers.archives import finished_count
from tests.helpers.command import command_line
from tests.helpers.needs import ROOT, need, need_program
from tests.helpers.servers import MediaMtx, eventually

ADDRESS = "127.0.0.1:6379"
# Its own processes too, so that all of Ray ends with it.
NAMESPACES = ["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def tell(*arguments):
    """What became of the command in one of the stories below."""
    unshare = [need_program("unshare"), *NAMESPACES]
    can_unshare = not subprocess.run([*unshare, need_program("ip"), "-V"]).returncode
    need("servers", can_unshare, "this user may not make namespaces")
    quick = {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "1000"}
    login = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    run = subprocess.run(
        [*unshare, sys.executable, "-m", __name__, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | quick | login | {"RAY_USAGE_STATS_ENABLED": "0", "PYTHONUNBUFFERED": "1"},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def start_node(*flags):
    ray = Path(sys.executable).with_name("ray")
    shared = ["--block", "--disable-usage-stats", "--num-cpus=1", "--num-gpus=0"]
    shared += ["--node-ip-address=127.0.0.1", "--object-store-memory=80000000"]
    node = psutil.Popen([ray, "start", *shared, *flags], stdout=subprocess.PIPE, text=True)
    assert any("--block" in line for line in node.stdout), "the node did not start"
    return node


def workers_of(node):
    return [p.pid for p in node.children(recursive=True) if "spawn_main" in " ".join(p.cmdline())]


def kill(node):
    for process in (node, *node.children(recursive=True)):
        process.kill()


def start(*arguments):
    command = command_line(*arguments, "--ray", ADDRESS, "--report", "-")
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def archive(first, second, out, *arguments):
    run = start(*arguments, "--out", out)
    eventually(lambda: finished_count(out) >= 2 and workers_of(second), 180)
    finished = finished_count(out)
    kill(second)
    return run, {"finished_at_the_kill": finished}


def cameras(first, second, folder, clip, *arguments):
    def wait_for_more_of_each():
        known = len(results.read_text()) if results.exists() else 0
        names = [f'"stream":"{name}"' for name in "abcd"]
        eventually(
            lambda: (
                run.poll() is not None
                or (results.exists() and min(map(results.read_text()[known:].count, names)) > 30)
            ),
            120,
        )

    results, config = Path(folder, "a.jsonl"), Path(folder, "a.yaml")
    (server := MediaMtx(Path(folder))).start()
    config.write_text(json.dumps({"cameras": dict.fromkeys("abcd", server.publish("a", clip))}))
    run = start(*arguments, "-c", config, "--jsonl", results)
    wait_for_more_of_each()
    before = [workers_of(node) for node in (first, second)]
    kill(second)
    time.sleep(1)
    wait_for_more_of_each()
    after = workers_of(first)
    run.terminate()
    return run, {"before": before, "after": after}


def main(story, *arguments):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        head = "--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={folder}"
        nodes = start_node(*head), start_node(f"--address={ADDRESS}")
        run, seen = {"archive": archive, "cameras": cameras}[story](*nodes, *arguments)
        report, messages = run.communicate()
        told = {"status": run.returncode, "report": report, "messages": messages}
        print(json.dumps(told | seen), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
