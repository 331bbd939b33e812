import fairshard, pandas

run = fairshard.simulate("examples/data/jobs.csv", nodes="examples/data/nodes.csv", ordering="fifo", backfill=1)
print(run.figures["mean_wait_seconds"], run.notes)
print(pandas.DataFrame(run.jobs).groupby("tenant")["wait_seconds"].mean())
