"""An operator's questions, and the settings for a cluster of GPUs."""

from fairshard import Allocator, Resources


def contested() -> Allocator:
    cluster = Allocator(
        preset="shared_gpus", min_runtime=0, guarantee_after=0, quota_by={"gpu": "model"}
    )
    cluster.add_agent("n", {"gpu": ["g0", "g1"]}, attributes={"model": "h100"})
    for team in ["a", "b"]:
        cluster.add_framework(team, roles=[f"lab/{team}"])
    cluster.request("a", "sweep", {"gpu": 1}, count=2, preemptible=True)
    cluster.place()
    cluster.advance(60)
    return cluster


def test_an_eviction_is_remembered_and_use_is_billed() -> None:
    cluster = contested()
    cluster.set_quota("lab/b", guarantees={"gpu/h100": 1})
    cluster.request("b", "train", {"gpu": 1})
    cluster.place()
    [past] = cluster.evictions("a")
    assert (past.name, past.cause, past.for_request, past.at) == (
        "sweep.2",
        "guarantee",
        "train",
        60,
    )
    assert [(entry.request, entry.cause) for entry in cluster.queue("lab")] == [
        ("train", "victims")
    ]
    assert cluster.usage()["lab"] == {"gpu": 120, "gpu/h100": 120}


def test_advice_names_the_count_that_would_start() -> None:
    cluster = contested()
    cluster.finish("a", "sweep.1")
    cluster.request("b", "train", {"gpu": 1}, count=2, gang=True)
    assert cluster.explain("b", "train").advice == [{"change": "count", "to": 1, "evicts": False}]
    assert cluster.forecast("b", "train", until=120)[0].starts_at is None


def test_linked_devices_and_exact_parts() -> None:
    cluster = Allocator()
    groups = {"gpu": [["g0", "g3"], ["g1", "g2"]]}
    cluster.add_agent("n", {"gpu": ["g0", "g1", "g2", "g3"]}, groups=groups)
    cluster.add_framework("f")
    cluster.request("f", "pair", {"gpu": 2})
    cluster.request("f", "sevenths", {"gpu": 1 / 7}, count=7)
    cluster.request("f", "sixteenths", Resources("gpu:0.0625"), count=17)
    placed = cluster.place().placements
    assert (placed[0].devices("gpu"), len(placed)) == (["g0", "g3"], 1 + 7 + 16)
    assert cluster.agent("n").groups == groups
