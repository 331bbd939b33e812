//! Runs a workload's cycle again and again, and prints its throughput and latency.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use fairshard::Config;
use hdrhistogram::Histogram;
use serde_json::json;

use super::{Args, DEFAULT_AGENTS, counted, progress_bar};
use crate::report::{self, RoundSample};
use crate::workloads::cycles::{Answers, Cluster, Cycle, Workload};

struct Sample {
    cycle: Cycle,
    filters_live: u64,
    /// The fraction of the cluster's cpus in use after the cycle.
    cpus_used: f64,
}

pub fn run(workload: Workload, args: &Args) -> crate::Outcome {
    if args.runs.is_some() {
        return Err("--runs is for scenarios; this workload takes --rounds".into());
    }
    let (agents, frameworks) =
        (args.agents.unwrap_or(DEFAULT_AGENTS), args.frameworks.unwrap_or(1000));
    let rounds = args.rounds.unwrap_or(match workload {
        Workload::SwarmFill => 5,
        Workload::TaskChurn | Workload::QuotaRoles => 20,
        _ => 100,
    });
    let progress = progress_bar(rounds)?;
    progress.set_message("adding agents");
    let (size, config) = ((agents, frameworks), Config::default().shards(args.shards));
    let mut cluster = Cluster::new(workload, size, config, args.seed)?;
    progress.set_message("running rounds");
    let mut samples = Vec::new();
    for _ in 0..rounds {
        let cycle = cluster.cycle(args.answers.unwrap_or(Answers::All))?;
        let status = cluster.allocator.status();
        let [used, total] =
            [status.usage, status.total].map(|q| q.get("cpus").unwrap_or_default().to_f64());
        samples.push(Sample {
            cycle,
            filters_live: status.counters.filters_live,
            cpus_used: used / total,
        });
        cluster.churn()?;
        progress.inc(1);
    }
    progress.finish_and_clear();

    let name = workload.to_possible_value().unwrap_or_default();
    let title = format!(
        "{}: {agents} agents, {frameworks} frameworks, {rounds} rounds, {}",
        name.get_name(),
        counted(args.shards, "shard"),
    );
    let is_placement = matches!(workload, Workload::SwarmFill | Workload::TaskChurn);
    let text = match args.json {
        true => as_json(&title, &samples, idle_round(&mut cluster, is_placement)),
        false => as_table(&title, &samples, is_placement)?,
    };
    writeln!(io::stdout(), "{text}")?;
    if let Some(path) = &args.report {
        let round = |&Sample { ref cycle, filters_live, .. }: &Sample| RoundSample {
            filters_live,
            latency: cycle.round,
            grants: cycle.grants,
        };
        report::save(path, &report::bench(&title, &samples.iter().map(round).collect::<Vec<_>>()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The time of the first round after one that has left nothing to give out.
fn idle_round(cluster: &mut Cluster, is_placement: bool) -> Duration {
    let allocator = &mut cluster.allocator;
    loop {
        let start = Instant::now();
        let grants = if is_placement {
            allocator.place().placements.len()
        } else {
            allocator.allocate().offers.len()
        };
        if grants == 0 {
            return start.elapsed();
        }
    }
}

fn as_json(title: &str, samples: &[Sample], idle_round: Duration) -> String {
    let round = |Sample { cycle, filters_live, cpus_used }: &Sample| {
        json!({
            "round_nanos": cycle.round.as_nanos() as u64,
            "answer_nanos": cycle.answers.as_nanos() as u64,
            "grants": cycle.grants,
            "filters_live": filters_live,
            "cpus_used": cpus_used,
        })
    };
    let rounds: Vec<_> = samples.iter().map(round).collect();
    json!({"title": title, "rounds": rounds, "idle_round_nanos": idle_round.as_nanos() as u64})
        .to_string()
}

fn as_table(
    title: &str,
    samples: &[Sample],
    is_placement: bool,
) -> Result<String, Box<dyn std::error::Error>> {
    let mut latency = Histogram::<u64>::new(3)?;
    samples.iter().try_for_each(|sample| latency.record(sample.cycle.round.as_nanos() as u64))?;
    let at =
        |quantile| format!("{:.2?}", Duration::from_nanos(latency.value_at_quantile(quantile)));
    let time: Duration =
        samples.iter().map(|sample| sample.cycle.round + sample.cycle.answers).sum();
    let grants: u64 = samples.iter().map(|sample| sample.cycle.grants).sum();
    let (noun, note) =
        if is_placement { ("placements", "") } else { ("offers", ", declines included") };
    let each = time.as_nanos() / u128::from(grants.max(1));
    let cpus_used =
        samples.iter().map(|sample| sample.cpus_used).sum::<f64>() / samples.len() as f64;
    let rows = [
        (
            format!("{noun} a second"),
            format!("{:.0} ({each} ns each{note})", grants as f64 / time.as_secs_f64()),
        ),
        (
            "round latency".into(),
            format!("p50 {}  p90 {}  p99 {}  max {}", at(0.5), at(0.9), at(0.99), at(1.0)),
        ),
        (format!("{noun} made"), grants.to_string()),
        match samples.last().filter(|_| !is_placement) {
            Some(last) => ("filters live".into(), last.filters_live.to_string()),
            None => ("cpus in use".into(), format!("{:.1}% on average", cpus_used * 100.0)),
        },
    ];
    Ok(rows
        .iter()
        .fold(title.into(), |text, (label, value)| format!("{text}\n  {label:<21}{value}")))
}
