"""The package as its users see it."""

import copy
import doctest
import pickle
from datetime import timedelta
from pathlib import Path

import pandas
import pytest

import fairshard
from fairshard import Allocator, Part, Resources

ROOT = Path(__file__).parents[2]


@pytest.fixture
def cluster() -> Allocator:
    cluster = Allocator(preemption=True, topology="rack", hold_after=0, bookings=2)
    for name, rack in [("n1", "a"), ("n2", "b"), ("n3", "b")]:
        resources = Resources({"cpus": 8, "gpu": [0, 1], "ports": range(100, 200)})
        cluster.add_agent(name, resources, attributes={"rack": rack, "level": int(name[1])})
    cluster.add_framework("vision", roles="research/vision")
    cluster.add_framework("speech", roles=["research/speech"])
    return cluster


@pytest.mark.parametrize("page", ["README.md", "python/README.md", "docs/python.md"])
def test_the_examples_in_the_docs_run(
    page: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    blocks = [
        block.partition("```")[0] for block in (ROOT / page).read_text().split("```python")[1:]
    ]
    assert blocks
    exec("".join(blocks), {})


def test_the_example_in_the_docstring_gives_what_it_shows() -> None:
    results = doctest.testmod(fairshard)
    assert results.attempted > 0 and results.failed == 0


def test_resources_read_as_a_mapping_and_keep_their_reservations() -> None:
    resources = Resources(
        {"cpus": 1.5, "cpus(ads)": 2, "mem": 64, "gpu": {"a"}, "ports": [range(1, 3)]}
    )
    assert (
        resources
        == {"cpus": 3.5, "mem": 64, "gpu": ["a"], "ports": [range(1, 3)]}
        == dict(resources)
    )
    assert resources == Resources("cpus:1.5;cpus(ads):2;mem:64;gpu:{a};ports:[1-2]")
    assert "cpus(ads):2" in str(pickle.loads(pickle.dumps(resources)))
    assert resources.get("disk", 0) == 0 and "gpu" in resources and Resources({"gpu": []}) == {}


def test_a_gang_with_parts_starts_in_one_rack_and_a_lost_agent_breaks_it(
    cluster: Allocator,
) -> None:
    parts = [Part("leader", {"gpu": 0.5}), Part("worker", "gpu:1", count=3)]
    cluster.request("vision", "train", parts=parts, required_level="rack")
    tasks = cluster.place().placements
    assert {task.agent for task in tasks} == {"n2", "n3"} and tasks == cluster.tasks("vision")
    assert (tasks[0].name, tasks[0].part, [*tasks[0].fractions["gpu"].values()]) == (
        "train.1",
        "leader",
        [0.5],
    )
    assert all(task.devices("gpu") in (["0"], ["1"]) for task in tasks)
    lost = cluster.remove_agent("n2")
    assert lost.tasks == [task for task in tasks if task.agent == "n2"]
    assert lost.broken_gangs[0].tasks == cluster.tasks(agent="n3")


def test_a_guarantee_comes_back(cluster: Allocator) -> None:
    cluster.set_quota("research/speech", guarantees={"gpu": 2})
    cluster.request("vision", "sweep", {"gpu": 2}, count=3, preemptible=True)
    cluster.place()
    cluster.request("speech", "train", {"gpu": 2}, constraints={"level": 2}, required_level="rack")
    [victim] = cluster.place().preemptions
    assert (victim.cause, victim.for_framework, victim.for_request) == (
        "guarantee",
        "speech",
        "train",
    )
    assert [task.name for task in cluster.victims()] == [victim.name]
    cluster.finish(victim)
    assert [task.agent for task in cluster.place().placements] == ["n2"]


def test_a_copy_answers_what_if(cluster: Allocator) -> None:
    for name in ["first", "second"]:
        cluster.request("vision", name, {"gpu": 2}, count=3, gang=True, duration=timedelta(hours=1))
    cluster.place()
    assert cluster.explain("vision", "second").starts_at == 3600 and cluster.agent("n1").booked
    for other in [copy.copy(cluster), pickle.loads(pickle.dumps(cluster))]:
        other.deactivate_agent("n1")
        assert [(start.request, start.starts_at) for start in other.forecast()] == [
            ("second", None)
        ]
    cluster.amend("vision", "second", priority=3)
    assert [(request.name, request.priority) for request in cluster.requests("vision")] == [
        ("second", 3)
    ]
    cluster.withdraw("vision", "second")
    cluster.advance(3601)
    assert [task.name for task in cluster.place().overdue] == ["first.1", "first.2", "first.3"]
    assert cluster.overdue() == cluster.tasks()


def test_a_limit_of_zero_holds(cluster: Allocator) -> None:
    cluster.set_quota("research/vision", limits={"gpu": 0})
    cluster.request("vision", "train", {"gpu": 1})
    assert not cluster.place().placements and "limit" in str(cluster.explain("vision", "train"))


def test_offers_are_answered_and_released(cluster: Allocator) -> None:
    cluster.suppress("speech")
    cluster.set_maintenance("n1", 100)
    offered = cluster.allocate()
    cluster.accept(offered.offers[0], {"cpus": 1})
    cluster.decline(offered.offers[1], refuse=0)
    cluster.answer_inverse_offer(offered.inverse_offers[0], accept=True)
    assert [offer.agent for offer in cluster.offers("vision")] == ["n3"]
    assert cluster.inverse_answers("n1")[0].accepted
    [held] = cluster.holdings("vision")
    cluster.release(held.framework, held.agent, held.resources)
    assert cluster.agent("n1").free == cluster.agent("n1").total


def test_errors_come_by_kind_and_change_nothing(cluster: Allocator) -> None:
    before = cluster.snapshot()
    with pytest.raises(fairshard.NotFoundError, match='no framework "nobody"'):
        cluster.request("nobody", "job", "cpus:1")
    with pytest.raises(fairshard.AlreadyExistsError):
        cluster.add_framework("vision")
    with pytest.raises(fairshard.InsufficientError):
        cluster.adopt("vision", "job.1", "n1", {"gpu": ["g7"]})
    with pytest.raises(fairshard.LimitExceededError):
        cluster.add_framework("x" * 2000)
    for amount in [-1, float("nan"), "8GB", [0.5], range(0, 9, 2)]:
        with pytest.raises(fairshard.InvalidError):
            cluster.add_agent("n4", {"mem": amount})  # type: ignore[dict-item]
    assert cluster.snapshot() == before
    with pytest.warns(fairshard.FairshardWarning, match="is `cpus` meant"):
        cluster.add_agent("n4", {"cpu": 4})


def test_a_state_directory_keeps_every_call_and_its_settings(tmp_path: Path) -> None:
    with Allocator(state=tmp_path, preemption=True) as cluster:
        cluster.add_agent("n1", "cpus:4")
        cluster.add_framework("f")
        cluster.request("f", "web", "cpus:1")
        placed = cluster.place().placements
        with pytest.raises(fairshard.StorageError, match="in use"):
            Allocator(state=tmp_path)
    with Allocator(state=tmp_path) as cluster:
        assert (cluster.tasks(), cluster.sequence) == (placed, 5)
        cluster.save(tmp_path / "saved")
    assert Allocator.restore(tmp_path / "saved").tasks() == placed


def test_a_simulation_gives_figures_and_rows_for_pandas(tmp_path: Path) -> None:
    (tmp_path / "jobs.csv").write_text("submit,duration,tenant,gpus\n0,100,a,8\n10,50,b,4\n")
    run = fairshard.simulate(
        tmp_path / "jobs.csv", cluster={"count": 1, "gpus": 8}, ordering="fifo"
    )
    jobs = pandas.DataFrame(run.jobs)
    assert run.figures["mean_wait_seconds"] == jobs["wait_seconds"].mean() == 45
    assert list(jobs["gpus_per_task"]) == [8, 4]
    with pytest.raises(fairshard.InvalidError, match="missing"):
        fairshard.simulate(tmp_path / "missing.csv")


def test_a_minimum_or_a_level_makes_a_gang_in_an_amendment_too(cluster: Allocator) -> None:
    cluster.request("vision", "train", {"gpu": 2}, count=4)
    cluster.amend("vision", "train", min_count=2, required_level="rack")
    assert [task.agent for task in cluster.place().placements] == ["n2", "n3"]


def test_a_setting_that_does_nothing_is_a_warning() -> None:
    with pytest.warns(fairshard.FairshardWarning, match="without `hold_after`"):
        Allocator(bookings=4)


def test_too_many_large_patterns_are_refused(cluster: Allocator) -> None:
    patterns = [{"field": "hostname", "matches": rf"\pL{{20}}{n}"} for n in range(256)]
    with pytest.raises(fairshard.LimitExceededError, match="the patterns together"):
        cluster.request("vision", "train", {"gpu": 1}, constraints=[patterns])
    assert cluster.requests("vision") == []
