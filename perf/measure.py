#!/usr/bin/env python3
"""Measures the figures of README.md that need no peer, prints them, and redraws scaling.svg.

Run `cargo build --release` first. Arguments, such as `shards`, choose among the measurements.
A shared machine only ever slows a run down, so the cases of a comparison take turns, several times
over, and each round counts with its best time.
"""

import json
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORKLOADS = ["decline-offers", "resource-labels", "quota-roles", "mixed-fleet", "swarm-fill", "task-churn"]
HEAVY_PLACEMENT_SCENARIOS = ["shared-gpus", "bookings-at-once", "backlog-preemption", "preempt-200-gangs"]


def once(workload, **flags):
    options = [text for name, value in flags.items() for text in (f"--{name}", str(value))]
    command = [HERE.parent / "target/release/fairshard", "bench", workload, "--json", *options]
    child = subprocess.Popen(command, stdout=subprocess.PIPE)
    report = json.load(child.stdout)
    return {**report, "peak_mib": os.wait4(child.pid, 0)[2].ru_maxrss / 1024}


def each(rounds, *fields):
    """Nanoseconds a grant."""
    spent = sum(r[field] for r in rounds for field in fields or ("round_nanos", "answer_nanos"))
    return spent / sum(r["grants"] for r in rounds)


def best(runs, *cases):
    """A report for each case, which is a workload and its flags."""
    def merge(reports):
        rounds = [{field: min(r[field] for r in same) for field in same[0]}
                  for same in zip(*(report["rounds"] for report in reports))]
        return {"rounds": rounds, **{field: min(report[field] for report in reports) for field in ("peak_mib", "idle_round_nanos")}}

    return [merge(reports) for reports in zip(*([once(**case) for case in cases] for _ in range(runs)))]


def plot(series):
    """Time for each offer against agents, on a logarithmic axis."""
    top = 100 * math.ceil(max(max(points.values()) for points in series.values()) / 100)
    x, y = (lambda agents: 80 + 200 * (math.log10(agents) - 4)), (lambda nanos: 250 - 210 * nanos / top)
    parts = ['<rect width="600" height="300" fill="white"/>',
             '<text x="20" y="22">mixed-fleet, 1,000 frameworks: nanoseconds for each offer, decline included</text>']
    for nanos in range(0, top + 1, 100 * math.ceil(top / 800)):
        parts.append(f'<path d="M70 {y(nanos):.0f}H490" stroke="#ddd"/>'
                     f'<text x="62" y="{y(nanos) + 4:.0f}" text-anchor="end">{nanos}</text>')
    for agents in next(iter(series.values())):
        parts.append(f'<text x="{x(agents):.0f}" y="274" text-anchor="middle">{agents:,} agents</text>')
    for (name, points), colour in zip(series.items(), ["#0072b2", "#d55e00"]):
        line = " ".join(f"{x(agents):.0f},{y(nanos):.0f}" for agents, nanos in points.items())
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
                     f'<text x="496" y="{y(points[max(points)]) + 4:.0f}" fill="{colour}">{name}</text>')
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 600 300" width="600" font-family="sans-serif" font-size="13">'
    (HERE / "scaling.svg").write_text("\n".join([head, *parts, "</svg>\n"]))


def scaling():
    fleet = dict(workload="mixed-fleet", rounds=20)
    cases = [dict(fleet, agents=agents, shards=shards) for agents in (10_000, 100_000, 1_000_000) for shards in (1, 2)]
    *reports, many = best(5, *cases, dict(fleet, agents=100_000, frameworks=10_000))
    series = {"1 shard": {}, "2 shards": {}}
    for case, report in zip(cases, reports):
        nanos = list(series.values())[case["shards"] - 1][case["agents"]] = each(report["rounds"])
        full = statistics.mean(r["round_nanos"] for r in report["rounds"])
        print(f"mixed-fleet, {case['agents']} agents, {case['shards']} shards: {nanos:.0f} ns an offer, "
              f"{report['peak_mib']:.0f} MiB, an idle round is 1/{full / report['idle_round_nanos']:.0f}")
    plot(series)
    for agents, nanos in series["1 shard"].items():
        print(f"mixed-fleet, {agents} agents: two shards are {nanos / series['2 shards'][agents]:.2f} times as fast")
    nanos = each(many["rounds"])
    print(f"10,000 frameworks: {nanos:.0f} ns an offer, {nanos / series['1 shard'][100_000]:.2f} times that of 1,000")


def filters():
    report, empty = best(3, *(dict(workload="decline-offers", rounds=rounds) for rounds in (1000, 1)))
    fifties = [each(report["rounds"][start:start + 50]) for start in range(951)]
    live = report["rounds"][-1]["filters_live"]
    print(f"{live} filters: the slowest fifty rounds take {max(fifties) / fifties[0]:.2f} times the first, "
          f"{(report['peak_mib'] - empty['peak_mib']) * 2**20 / live:.1f} bytes a filter")


def answers():
    ways = ("single", "list", "all")
    for workload in ("decline-offers", "mixed-fleet"):
        reports = best(9, *(dict(workload=workload, rounds=20, answers=way) for way in ways))
        times = (f"{way} {each(report['rounds'], 'answer_nanos'):.0f}" for way, report in zip(ways, reports))
        print(f"{workload}, ns an answer: {', '.join(times)}")


def churn():
    rounds = best(9, dict(workload="task-churn", rounds=50))[0]["rounds"]
    print(f"task-churn: {statistics.mean(r['cpus_used'] for r in rounds):.1%} of cpus in use; "
          f"{each(rounds[:1]):.0f} ns a placement when empty, {each(rounds[1:]):.0f} when full")


def shards():
    for workload in WORKLOADS:
        case = dict(workload=workload, rounds=2 if workload in ("swarm-fill", "quota-roles") else 10)
        one, two = (each(report["rounds"]) for report in best(9, dict(case, shards=1), dict(case, shards=2)))
        print(f"{workload}: {one:.0f} ns a grant; two shards are {one / two:.2f} times as fast")
    for scenario in HEAVY_PLACEMENT_SCENARIOS:
        runs = [[step_nanos(scenario, count) for count in (1, 2)] for _ in range(5)]
        one, two = (sum(map(min, zip(*same))) for same in zip(*runs))
        print(f"{scenario}: {one / 1e6:.1f} ms in all; two shards are {one / two:.2f} times as fast")


def step_nanos(scenario, shards):
    return [step["nanos"] for step in once(scenario, shards=shards, runs=1)["scenarios"][0]["steps"]]


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (scaling, filters, answers, churn, shards)}
    if unknown := set(sys.argv[1:]) - set(measures):
        sys.exit(f"unknown: {', '.join(sorted(unknown))}; choose from {', '.join(measures)}")
    for name in sys.argv[1:] or measures:
        measures[name]()
