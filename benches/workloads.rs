//! The built-in workloads, at the sizes that `fairshard bench` gives them by default.
#![allow(missing_docs, reason = "criterion's macros make undocumented functions")]

#[path = "../src/cli/workloads/mod.rs"]
#[allow(dead_code, unused_imports, reason = "only the command prints descriptions and figures")]
mod workloads;

use std::time::Duration;

use clap::ValueEnum;
use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use fairshard::Config;
use workloads::cycles::{Answers, Cluster, Workload};
use workloads::scenarios::SCENARIOS;

#[global_allocator]
static GLOBAL: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A cluster is rebuilt after this many cycles, so that piled-up filters do not make the time
/// depend on how many iterations criterion chooses.
const CYCLES: u64 = 20;

fn cycles(criterion: &mut Criterion) {
    for &workload in Workload::value_variants() {
        let name = workload.to_possible_value().unwrap();
        let mut group = criterion.benchmark_group(name.get_name());
        let cluster = |shards| {
            Cluster::new(workload, (10_000, 1000), Config::default().shards(shards), 1).unwrap()
        };
        let run = |mut cluster: Cluster| {
            (0..CYCLES).fold((Duration::ZERO, 0), |(time, grants), _| {
                let cycle = cluster.cycle(Answers::All).unwrap();
                cluster.churn().unwrap();
                (time + cycle.round + cycle.answers, grants + cycle.grants)
            })
        };
        group
            .sampling_mode(SamplingMode::Flat)
            .sample_size(10)
            .warm_up_time(Duration::from_millis(100));
        group.throughput(Throughput::Elements(run(cluster(1)).1));
        for shards in [1, 2] {
            group.bench_function(format!("{CYCLES} cycles on {shards} shards"), |bencher| {
                bencher.iter_custom(|iterations| {
                    (0..iterations).map(|_| run(cluster(shards)).0).sum()
                });
            });
        }
    }
}

fn scenarios(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("scenarios");
    group
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10)
        .warm_up_time(Duration::from_millis(100));
    for scenario in SCENARIOS {
        let timed_steps = || -> Duration {
            let record = scenario.play(scenario.default_agents, Config::default(), 1).unwrap();
            record.steps.iter().map(|step| step.time).sum()
        };
        group.bench_function(scenario.name, |bencher| {
            bencher.iter_custom(|iterations| (0..iterations).map(|_| timed_steps()).sum());
        });
    }
}

criterion_group!(benches, cycles, scenarios);
criterion_main!(benches);
