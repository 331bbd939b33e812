"""A whole small scheduler, with grace periods, faults and a restart.

    python python/examples/scheduler.py

`Scheduler` is the part to copy. `Nodes` stands in for whatever runs your tasks.
"""

import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fairshard import Allocator, AlreadyExistsError, Eviction, Placement

MINUTE = 60
GRACE = 2 * MINUTE

TaskKey = tuple[str, str]


@dataclass
class Process:
    node: str
    ends: float
    is_done: bool = True
    """Whether its work will be done when it ends."""


@dataclass
class Nodes:
    """The processes on the cluster, which outlive any scheduler."""

    now: float = 0
    processes: dict[TaskKey, Process] = field(default_factory=dict)

    def say(self, text: str) -> None:
        print(f"{self.now / MINUTE:3.0f} min: {text}")

    def start(self, task: Placement) -> None:
        self.say(f"start {task.name} on {task.agent}")
        self.processes[task.framework, task.name] = Process(task.agent, self.now + 30 * MINUTE)

    def stop(self, task: Placement | Eviction) -> None:
        """Gives a task time to save its work. Saying it twice changes nothing."""
        process = self.processes.get((task.framework, task.name))
        if process and process.is_done:
            self.say(f"stop {task.name}")
            process.ends, process.is_done = self.now + GRACE, False

    def crash(self, node: str) -> None:
        self.say(f"{node} fails")
        self.processes = {key: p for key, p in self.processes.items() if p.node != node}

    def ended(self) -> list[tuple[TaskKey, Process]]:
        return [(key, p) for key, p in self.processes.items() if p.ends <= self.now]


class Scheduler:
    def __init__(self, state: Path, nodes: Nodes) -> None:
        self.nodes = nodes
        self.cluster = Allocator(state=state, preemption=True, topology="rack", hold_after=0)
        # An earlier run may have stored a round, and died before it acted on it.
        for task in self.cluster.tasks():
            if (task.framework, task.name) not in nodes.processes:
                self.cluster.requeue(task)
            elif task.stopping:
                nodes.stop(task)

    def turn(self) -> None:
        cluster, nodes = self.cluster, self.nodes
        with cluster.batch():
            cluster.advance(nodes.now - cluster.status()["seconds"])
            for key, process in nodes.ended():
                if process.is_done:
                    cluster.finish(*key)
                else:
                    cluster.requeue(*key)
        for key, _ in nodes.ended():
            del nodes.processes[key]

        outcome = cluster.place()
        for task in outcome.placements:
            nodes.start(task)
        for victim in outcome.preemptions:
            nodes.stop(victim)
        for task in (task for gang in outcome.broken_gangs for task in gang.tasks):
            cluster.stopping(task)
            nodes.stop(task)

    def lose(self, node: str) -> None:
        self.cluster.remove_agent(node, requeue=True)


def set_up(cluster: Allocator) -> None:
    with cluster.batch():
        for name in ["a1", "a2", "a3", "b1", "b2"]:
            with suppress(AlreadyExistsError):
                cluster.add_agent(name, {"cpus": 8, "gpu": [0, 1]}, attributes={"rack": name[0]})
        for team in ["vision", "speech"]:
            with suppress(AlreadyExistsError):
                cluster.add_framework(team, roles=team, requests_only=True)
        cluster.set_quota("speech", guarantees={"gpu": 4})


def main() -> None:
    nodes = Nodes()
    with tempfile.TemporaryDirectory() as directory:
        scheduler = Scheduler(Path(directory), nodes)
        set_up(scheduler.cluster)
        scheduler.cluster.request("vision", "sweep", {"gpu": 2}, count=5, preemptible=True)
        for minute in range(90):
            nodes.now = minute * MINUTE
            if minute == 5:
                scheduler.cluster.request(
                    "speech", "train", {"gpu": 2}, count=2, required_level="rack"
                )
            elif minute == 6:
                nodes.say("the scheduler restarts")
                scheduler.cluster.close()
                scheduler = Scheduler(Path(directory), nodes)
            elif minute == 15:
                node = scheduler.cluster.tasks("speech")[0].agent
                nodes.crash(node)
                scheduler.lose(node)
            scheduler.turn()
        waiting = scheduler.cluster.requests("vision") + scheduler.cluster.requests("speech")
        nodes.say(f"{len(scheduler.cluster.tasks())} tasks run, and {len(waiting)} requests wait")
        scheduler.cluster.close()


if __name__ == "__main__":
    main()
