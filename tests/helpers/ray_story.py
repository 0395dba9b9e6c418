"""Two Ray nodes, one of which dies. `test_ray` runs this where there is only loopback.

python -m tests.helpers.ray_story OUT BATCH_ARGUMENT...
"""

import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.helpers.archives import finished_count
from tests.helpers.command import command_line
from tests.helpers.servers import eventually

ADDRESS = "127.0.0.1:6379"


def start_node(*flags):
    ray = Path(sys.executable).with_name("ray")
    shared = ["--block", "--disable-usage-stats", "--num-cpus=1", "--num-gpus=0"]
    shared += ["--node-ip-address=127.0.0.1", "--object-store-memory=80000000"]
    node = psutil.Popen([ray, "start", *shared, *flags], stdout=subprocess.PIPE, text=True)
    assert any("--block" in line for line in node.stdout), "the node did not start"
    return node


def actors_of(node):
    return [p for p in node.children(recursive=True) if "_Actor.process" in " ".join(p.cmdline())]


def main(out, *arguments):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        start_node("--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={folder}")
        second = start_node(f"--address={ADDRESS}")
        command = command_line(*arguments, "--out", out, "--ray", ADDRESS, "--report", "-")
        run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        eventually(lambda: finished_count(out) >= 2 and actors_of(second), 180)
        finished = finished_count(out)
        for process in (second, *second.children(recursive=True)):
            process.kill()
        report, messages = run.communicate()
        story = {"status": run.returncode, "report": report, "messages": messages}
        print(json.dumps(story | {"finished_at_the_kill": finished}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
