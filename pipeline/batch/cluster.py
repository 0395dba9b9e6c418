"""Workers as Ray actors. Ray places them, and restarts them when they or their node die."""

import logging
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import ray
from msgspec.structs import replace

from pipeline.batch.local import TICK_S, Group
from pipeline.batch.state import OutputFolder
from pipeline.batch.worker import Outcome, Worker
from pipeline.config.settings import Settings
from pipeline.errors import InputError, reason
from pipeline.runtime.host import share_cores

log = logging.getLogger(__name__)

_PATIENCE_S = 60.0


class _Actor:
    """One worker, in a process that Ray owns."""

    def __init__(self, settings: Settings, folder: OutputFolder, on_each_node: int) -> None:
        logging.basicConfig(stream=sys.stderr, format="%(message)s")  # Ray shows it to the user
        node = ray.get_runtime_context().get_node_id()
        gpus = next(n["Resources"].get("GPU", 0) for n in ray.nodes() if n["NodeID"] == node)
        share_cores(on_each_node * (1 if settings.device == "cpu" else max(1, int(gpus))))
        self._folder, self._worker = folder, Worker(settings, folder)

    def ready(self) -> None:
        """Answered once Ray has found it a place."""

    def process(self, group: Group) -> Outcome:
        if not self._folder.is_visible():
            place = f"{ray.util.get_node_ip_address()} does not see {self._folder.path}"
            return Outcome({}, fatal=InputError(f"The node {place}. Use storage that all share."))
        return self._worker.process(group)


class RayWorkers:
    """An actor for each GPU of a Ray cluster, or else for each machine."""

    def __init__(
        self, settings: Settings, folder: OutputFolder, count: int | None, address: str
    ) -> None:
        ours = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"Cannot reach Ray at {address}: {reason(error)}") from None
        finally:
            # Ray's own handler would end the process before its report.
            signal.signal(signal.SIGTERM, ours)
        gpus = 0 if settings.device == "cpu" else int(ray.cluster_resources().get("GPU", 0))
        if not gpus and settings.device.startswith("cuda"):
            raise InputError("The Ray cluster has no GPU. Add one, or use --device cpu.")
        places = gpus or sum(node["Alive"] and "CPU" in node["Resources"] for node in ray.nodes())
        self.count = count or max(1, places)
        each = -(-self.count // max(1, places))
        log.info("Workers on Ray: %d, on %s.", self.count, "GPUs" if gpus else "CPUs")
        actor = ray.remote(_Actor).options(
            num_cpus=1 / each,
            num_gpus=1 / each if gpus else 0,
            max_restarts=-1,
            scheduling_strategy="SPREAD",
        )
        # Ray shows each actor its own GPU alone.
        own = replace(settings, device="cuda" if gpus else "cpu")
        self._actors = [actor.remote(own, folder, each) for _ in range(self.count)]

    def process(self, groups: Sequence[Group]) -> Iterator[tuple[Group, Outcome | None]]:
        """As for local workers. An actor that has lost its node gets nothing until it is back."""
        waiting, worked_at = deque(groups), time.monotonic()
        calls: dict[Any, tuple[Any, Group]] = {_ready(actor): (actor, ()) for actor in self._actors}
        while (under_way := [group for _, group in calls.values() if group]) or waiting:
            if under_way:
                worked_at = time.monotonic()
            elif time.monotonic() - worked_at > _PATIENCE_S:
                log.warning("Waiting for Ray to find a free place for a worker. See: ray status")
            if not (answered := ray.wait(list(calls), timeout=TICK_S)[0]):
                yield from ((group, None) for group in under_way)
                continue
            actor, group = calls.pop(answered[0])
            try:
                outcome = ray.get(answered[0])
            except ray.exceptions.RayError as error:
                cause = str(error).strip().splitlines()[-1]
                if not group:
                    raise InputError(f"A Ray worker cannot start: {cause}") from None
                outcome = Outcome({}, crash=f"Its worker crashed ({cause})")
                calls[_ready(actor)] = actor, ()
            else:
                if outcome and outcome.crash:  # after a CUDA error, nothing works in that process
                    ray.kill(actor, no_restart=False)
                    calls[_ready(actor)] = actor, ()
                elif waiting:
                    following = waiting.popleft()
                    calls[actor.process.remote(following)] = actor, following
            if group:
                yield group, outcome

    def close(self) -> None:
        ray.shutdown()


def _ready(actor: Any) -> Any:
    return actor.ready.options(max_task_retries=-1).remote()
