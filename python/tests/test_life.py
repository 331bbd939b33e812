"""A job's life, the controls of eviction, and policy that changes."""

import runpy
from pathlib import Path

import pytest

from fairshard import Allocator, InvalidError


def two_teams(cluster: Allocator) -> Allocator:
    for name in ["a1", "a2", "a3"]:
        cluster.add_agent(name, {"cpus": 8, "gpu": [0, 1]}, attributes={"rack": "a"})
    for team in ["vision", "speech"]:
        cluster.add_framework(team, roles=team, requests_only=True)
    return cluster


@pytest.fixture
def cluster() -> Allocator:
    return two_teams(Allocator(preemption=True, topology="rack"))


def test_the_example_scheduler_finishes_its_work(capsys: pytest.CaptureFixture[str]) -> None:
    runpy.run_path(str(Path(__file__).parents[1] / "examples/scheduler.py"), run_name="__main__")
    lines = capsys.readouterr().out
    assert "stop sweep" in lines and "start train.3" in lines
    assert lines.endswith("0 tasks run, and 0 requests wait\n")


def test_a_gang_is_repaired_and_then_listed_when_it_cannot_be(cluster: Allocator) -> None:
    cluster.request("vision", "train", {"gpu": 2}, count=2, required_level="rack")
    cluster.place()
    cluster.remove_agent("a1", requeue=True)
    assert [request.repair for request in cluster.requests("vision")] == [True]
    assert [task.agent for task in cluster.place().placements] == ["a3"]
    cluster.remove_agent("a2", requeue=True)
    [gang] = cluster.place().broken_gangs
    cluster.requeue(gang)
    assert [request.wanted for request in cluster.requests("vision")] == [2]
    cluster.finish("vision", request="train")
    assert cluster.requests("vision") == []


def test_each_control_keeps_a_victim_from_being_named(cluster: Allocator) -> None:
    cluster.request("vision", "sweep", {"gpu": 2}, count=3, preemptible=True)
    cluster.place()
    cluster.configure(evict_for="guarantee")
    cluster.request("speech", "train", {"gpu": 2})
    assert not cluster.place().preemptions
    cluster.configure(evict_for=None, share_after=60)
    cluster.set_min_runtime("vision", 100)
    for seconds in [59, 40]:
        cluster.advance(seconds)
        assert not cluster.place().preemptions
    cluster.advance(1)
    cluster.amend("speech", "train", evicts=False)
    assert not cluster.place().preemptions
    cluster.amend("speech", "train", evicts=True)
    [victim] = cluster.place().preemptions
    assert [(task.cause, task.for_request) for task in cluster.victims()] == [("share", "train")]
    cluster.spare(victim, seconds=600)
    cluster.stopping("vision", "sweep.1")
    assert not cluster.place().preemptions and not cluster.victims()


def test_tasks_are_adopted_with_nothing_lost(cluster: Allocator) -> None:
    cluster.request(
        "vision", "train", {"gpu": 0.5}, count=3, min_count=2, required_level="rack", priority=3
    )
    cluster.place()
    cluster.adopt("speech", "daemon.1", "a1", {"cpus": 9}, overcommit=True, permanent=True)
    other = two_teams(Allocator(preemption=True, topology="rack"))
    for task in cluster.tasks():
        other.adopt_task(task)
    assert other.execute({"op": "tasks"}) == cluster.execute({"op": "tasks"})
    assert [task.priority for task in other.tasks("vision")] == [3, 3, 3]


def test_a_directory_keeps_a_batch_and_the_settings_that_are_not_named(tmp_path: Path) -> None:
    with Allocator(state=tmp_path, preemption=True) as cluster, cluster.batch():
        two_teams(cluster).request("vision", "sweep", {"gpu": 2}, count=3, preemptible=True)
        cluster.place()
        cluster.move_role("vision", "research/vision")
    with Allocator(state=tmp_path, hold_after=0) as cluster:
        cluster.request("speech", "train", {"gpu": 2})
        assert len(cluster.place().preemptions) == 1
        assert {task.role for task in cluster.tasks()} == {"research/vision"}


def test_a_mistake_in_a_call_is_named(cluster: Allocator) -> None:
    with pytest.raises(TypeError, match="preemtion"):
        cluster.configure(preemtion=True)  # type: ignore[call-arg]
    with pytest.raises(InvalidError, match="task"):
        cluster.requeue("vision")  # type: ignore[call-overload]
