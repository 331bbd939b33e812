#!/usr/bin/env bash
# Profiles a built-in workload on one shard with Linux perf, and prints the share of an offer
# round that only the coordinator can run: perf/profile.sh mixed-fleet --agents 100000
set -euo pipefail
cd "$(dirname "$0")/.."
cargo build --release
data=target/perf.data
perf record --quiet --call-graph dwarf,4096 --freq 2000 --output $data target/release/fairshard bench "$@"

report() { perf report --input $data --stdio --quiet --no-inline --sort symbol --call-graph none "$@" | grep .; }
report --no-children --percent-limit 1 | sed 's/ *$//'
report --children | awk '
  /Allocator>::allocate( |$)/ { round += $1 }
  /Allocator>::decline_all( |$)/ { answers += $1 }
  /Candidates::(prepare|commit)( |$)/ { lent += $1 }
  /Page::decline_all( |$)/ { lent_answers += $1 }
  END {
    if (round) printf "serial: %.0f%% of a round, %.0f%% of a cycle\n",
      100 - 100 * lent / round, 100 - 100 * (lent + lent_answers) / (round + answers)
  }'
