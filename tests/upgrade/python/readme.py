from fairshard import Allocator

cluster = Allocator(preemption=True)
cluster.add_agent("n1", {"cpus": 64, "gpu": ["g0", "g1"]}, attributes={"rack": "r1"})
cluster.add_framework("vision", roles=["research/vision"])
cluster.request("vision", "train", {"gpu": 1}, count=2, gang=True)
for task in cluster.place().placements:
    print(task.name, task.agent, task.resources)
