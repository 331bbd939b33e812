"""Times placement rounds through Python beside the same rounds in Rust.

python python/bench.py target/release/fairshard
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from statistics import median

from fairshard import Allocator

AGENTS, TEAMS, TASKS, SMALL_ROUNDS = 10_000, 1_000, 100_000, 200

Command = dict[str, object]


def commands(ended_each_round: int) -> Iterator[Command]:
    """A fill of the cluster, and then rounds that each replace some tasks."""
    for number in range(AGENTS):
        yield {
            "op": "add_agent",
            "agent": f"n{number}",
            "resources": f"cpus:{TASKS // AGENTS};mem:65536",
        }
    for team in range(TEAMS):
        yield {"op": "add_framework", "framework": f"t{team}"}
        yield {
            "op": "request",
            "framework": f"t{team}",
            "request": "job",
            "resources": "cpus:1;mem:512",
            "count": TASKS,
        }
    yield {"op": "place"}
    for ended in range(SMALL_ROUNDS * ended_each_round):
        yield {
            "op": "finish",
            "framework": f"t{ended % TEAMS}",
            "task": f"job.{ended // TEAMS + 1}",
        }
        if (ended + 1) % ended_each_round == 0:
            yield {"op": "place"}


def in_rust(binary: str, log: list[Command]) -> list[float]:
    text = "\n".join(map(json.dumps, log))
    printed = subprocess.check_output([binary, "replay", "-", "--summary"], input=text, text=True)
    return [row["micros"] for row in map(json.loads, printed.splitlines()) if "round" in row]


def in_python(log: list[Command]) -> list[float]:
    cluster, micros = Allocator(), []
    for command in log:
        if command["op"] == "place":
            start = time.perf_counter()
            placed = cluster.place()
            micros.append((time.perf_counter() - start) * 1e6)
            del placed
        else:
            cluster.execute(command)
    return micros


def batch_seconds(state: str | None) -> float:
    """The median time of a batch of 1,000 requests."""
    times = []
    with Allocator(state=state) as cluster:
        cluster.add_framework("team")
        for batch in range(20):
            start = time.perf_counter()
            with cluster.batch():
                for number in range(1000):
                    cluster.request("team", f"job{batch}-{number}", {"gpu": 1})
            times.append(time.perf_counter() - start)
    return median(times)


def main(binary: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        stored, plain = batch_seconds(directory), batch_seconds(None)
    print(
        f"a batch of 1,000: {plain * 1e3:.1f} ms in memory, stored {stored / plain:.2f} times that"
    )
    for ended in [100, 1]:
        log = list(commands(ended))
        runs = [(in_rust(binary, log), in_python(log)) for _ in range(5)]
        for tasks, rounds in [(TASKS, slice(1)), (ended, slice(1, None))]:
            rust, python = (median(median(run[side][rounds]) for run in runs) for side in (0, 1))
            print(
                f"{tasks} tasks: {rust:.1f} us in Rust, {python:.1f} in Python: {python / rust:.2f}"
            )


if __name__ == "__main__":
    main(sys.argv[1])
