from contextlib import suppress
from datetime import timedelta
from fairshard import Allocator, AlreadyExistsError

with Allocator(state="cluster-state", preemption=True, topology=["rack"]) as cluster:
    # An earlier run may have got anywhere, so each step can be made twice.
    for name in ["n1", "n2"]:
        with suppress(AlreadyExistsError):
            cluster.add_agent(name, {"cpus": 64, "gpu": [0, 1]}, attributes={"rack": "r1"})
    for team in ["vision", "speech"]:
        with suppress(AlreadyExistsError):
            cluster.add_framework(team, roles=[team], requests_only=True)
    cluster.set_quota("speech", guarantees={"gpu": 2})
    for task in cluster.victims():  # It was to be stopped when that run ended.
        cluster.finish(task)

    cluster.request("vision", "sweep", {"gpu": 1}, count=4, preemptible=True)
    for task in cluster.place().placements:
        print("start", task.name, "on", task.agent, task.devices("gpu"))

    cluster.advance(timedelta(minutes=5))
    cluster.request("speech", "train", {"gpu": 1}, count=2, required_level="rack")
    for victim in cluster.place().preemptions:
        print("stop", victim.name, "for", victim.for_framework, "because of", victim.cause)
        cluster.finish(victim)
    for task in cluster.place().placements:
        print("start", task.name, "on", task.agent, task.devices("gpu"))
