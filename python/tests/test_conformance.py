"""Logs whose rounds were recorded from Apache Mesos's own allocator."""

import json
from pathlib import Path
from typing import Any

import pytest

from fairshard import Allocator, Resources

LOGS = sorted((Path(__file__).parents[2] / "tests/data/mesos").glob("*.jsonl"))


def rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines() if line.startswith("{")]


def offers(reply: dict[str, Any]) -> list[tuple[str, ...]]:
    """A round in an order and a spelling that do not depend on who printed it."""
    entries = reply["offers"] + reply.get("inverse_offers", [])
    return sorted(
        (e["agent"], e["framework"], e.get("role", ""), str(Resources(e.get("resources", ""))))
        for e in entries
    )


@pytest.mark.parametrize("log", LOGS, ids=lambda log: log.stem)
def test_the_offers_are_those_of_mesos_across_restarts(log: Path, tmp_path: Path) -> None:
    cluster, rounds = Allocator(state=tmp_path), []
    for number, command in enumerate(rows(log)):
        reply = cluster.execute(command)
        if "round" in reply:
            rounds.append(offers(reply))
        if number % 50 == 49:
            cluster.close()
            cluster = Allocator(state=tmp_path, shards=2)
    assert rounds == [offers(row) for row in rows(log.with_suffix(".expected")) if "round" in row]
