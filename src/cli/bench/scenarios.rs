//! Runs scenarios, and prints their times beside that of a fill.
//!
//! A fill is the first round of `swarm-fill`. Times differ between machines and between runs, and
//! their ratio to a fill of the same run differs much less.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use fairshard::{Config, Limits, Result};
use serde_json::{Map, Value, json};

use super::{Args, DEFAULT_AGENTS, counted, progress_bar};
use crate::report::{self, RoundSample};
use crate::workloads::cycles::{Answers, Cluster, Cycle, Workload};
use crate::workloads::scenarios::{Record, Scenario, Step};

/// A scenario's steps, each with its best time over all runs.
struct Row {
    name: &'static str,
    agents: usize,
    record: Record,
}

impl Row {
    fn phases(&self) -> impl Iterator<Item = (&'static str, &[Step])> {
        let runs = self.record.steps.chunk_by(|one, next| one.phase == next.phase);
        runs.filter_map(|steps| Some((steps[0].phase?, steps)))
    }
}

/// The times of a scenario's steps, or of those in one phase.
struct Times {
    /// Of an even number of steps it is the lower middle one, as in the report.
    median: Duration,
    slowest: Duration,
}

impl Times {
    fn of(steps: &[Step]) -> Self {
        let mut times = Vec::from_iter(steps.iter().map(|step| step.time));
        times.sort();
        let median = times.get(times.len().saturating_sub(1) / 2).copied().unwrap_or_default();
        Self { median, slowest: times.last().copied().unwrap_or_default() }
    }

    fn fills(&self, fill: &Cycle) -> f64 {
        self.slowest.div_duration_f64(fill.round)
    }
}

pub fn run(scenarios: &[Scenario], args: &Args) -> crate::Outcome {
    if args.frameworks.is_some() || args.rounds.is_some() || args.answers.is_some() {
        return Err("a scenario sets its own --frameworks, --rounds and --answers".into());
    }
    if args.report.is_some() && scenarios.len() > 1 {
        return Err("--report charts one workload; name a single scenario".into());
    }
    let runs = args.runs.unwrap_or(3);
    let progress = progress_bar(scenarios.len() + 1)?;
    progress.set_message("a fill");
    let fill = best_fill(args, runs)?;
    let mut rows = Vec::new();
    for scenario in scenarios {
        progress.inc(1);
        progress.set_message(scenario.name);
        rows.push(best_steps(scenario, args, runs)?);
    }
    progress.finish_and_clear();

    let title = format!(
        "{}: best of {}, {}",
        args.workload,
        counted(runs, "run"),
        counted(args.shards, "shard")
    );
    let print = if args.json { as_json } else { as_table };
    writeln!(io::stdout(), "{}", print(&title, &fill, &rows))?;
    if let Some(path) = &args.report {
        let steps = rows[0].record.steps.iter();
        let samples = steps.map(|step| RoundSample {
            filters_live: step.filters_live,
            latency: step.time,
            grants: step.grants,
        });
        report::save(path, &report::bench(&title, &Vec::from_iter(samples)))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn best_fill(args: &Args, runs: usize) -> Result<Cycle> {
    let agents = args.agents.unwrap_or(DEFAULT_AGENTS);
    let size = (agents, (agents / 10).clamp(1, Limits::MEMBERS / 2));
    let fill = || {
        let config = Config::default().shards(args.shards);
        Cluster::new(Workload::SwarmFill, size, config, args.seed)?.cycle(Answers::All)
    };
    let mut best = fill()?;
    for _ in 1..runs {
        best.round = best.round.min(fill()?.round);
    }
    Ok(best)
}

fn best_steps(scenario: &Scenario, args: &Args, runs: usize) -> Result<Row> {
    let agents = args.agents.unwrap_or(scenario.default_agents);
    let play = || scenario.play(agents, Config::default().shards(args.shards), args.seed);
    let mut record = play()?;
    for _ in 1..runs {
        for (best, again) in record.steps.iter_mut().zip(play()?.steps) {
            best.time = best.time.min(again.time);
        }
    }
    Ok(Row { name: scenario.name, agents, record })
}

fn as_json(title: &str, fill: &Cycle, rows: &[Row]) -> String {
    let summary = |name: &str, steps: &[Step]| {
        let times = Times::of(steps);
        json!({
            "name": name,
            "median_nanos": times.median.as_nanos() as u64,
            "slowest_nanos": times.slowest.as_nanos() as u64,
            "fills": times.fills(fill),
        })
    };
    let step = |step: &Step| {
        let Step { time, phase, grants, victims, .. } = step;
        json!({"nanos": time.as_nanos() as u64, "phase": phase, "grants": grants, "victims": victims})
    };
    let scenario = |row: &Row| {
        let figures = row.record.figures.iter().map(|&(name, value)| (name.into(), value.into()));
        let mut scenario = summary(row.name, &row.record.steps);
        scenario["agents"] = row.agents.into();
        scenario["phases"] = row.phases().map(|(name, steps)| summary(name, steps)).collect();
        scenario["steps"] = row.record.steps.iter().map(step).collect();
        scenario["figures"] = Map::from_iter(figures).into();
        scenario
    };
    json!({
        "title": title,
        "fill": {"nanos": fill.round.as_nanos() as u64, "grants": fill.grants},
        "scenarios": Value::from_iter(rows.iter().map(scenario)),
    })
    .to_string()
}

fn as_table(title: &str, fill: &Cycle, rows: &[Row]) -> String {
    let line = |name: &str, cells: [String; 7]| {
        format!("  {name:<22}{}", cells.map(|cell| format!(" {cell:>9}")).concat())
    };
    let header = ["agents", "steps", "grants", "victims", "median", "slowest", "in fills"];
    let mut lines = vec![
        title.into(),
        format!(
            "  A fill, which places {} tasks on an empty cluster, takes {:.2?}.",
            fill.grants, fill.round
        ),
        line("scenario", header.map(String::from)),
    ];
    for row in rows {
        let cells = |steps: &[Step]| {
            let times = Times::of(steps);
            [
                row.agents.to_string(),
                steps.len().to_string(),
                steps.iter().map(|step| step.grants).sum::<u64>().to_string(),
                steps.iter().map(|step| step.victims).sum::<u64>().to_string(),
                format!("{:.2?}", times.median),
                format!("{:.2?}", times.slowest),
                format!("{:.4}", times.fills(fill)),
            ]
        };
        lines.push(line(row.name, cells(&row.record.steps)));
        lines.extend(row.phases().map(|(name, steps)| line(&format!("  {name}"), cells(steps))));
    }
    for row in rows.iter().filter(|row| !row.record.figures.is_empty()) {
        let figures = row.record.figures.iter();
        let figures = figures.map(|(name, value)| format!("{} {value}", name.replace('_', " ")));
        lines.push(format!("  {}: {}", row.name, Vec::from_iter(figures).join(", ")));
    }
    lines.join("\n")
}
