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
use crate::workloads::scenarios::{Record, Scenario};

/// A scenario's steps, each with its best time over all runs.
struct Row {
    name: &'static str,
    agents: usize,
    record: Record,
}

impl Row {
    fn slowest(&self) -> Duration {
        self.record.steps.iter().map(|step| step.time).max().unwrap_or_default()
    }

    fn mean(&self) -> Duration {
        let steps = &self.record.steps;
        steps.iter().map(|step| step.time).sum::<Duration>() / steps.len().max(1) as u32
    }

    fn fills(&self, fill: &Cycle) -> f64 {
        self.slowest().div_duration_f64(fill.round)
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
    let scenario = |row: &Row| {
        let steps = row.record.steps.iter().map(|step| {
            json!({"nanos": step.time.as_nanos() as u64, "grants": step.grants, "victims": step.victims})
        });
        let figures = row.record.figures.iter().map(|&(name, value)| (name.into(), value.into()));
        json!({
            "name": row.name,
            "agents": row.agents,
            "fills": row.fills(fill),
            "steps": Value::from_iter(steps),
            "figures": Map::from_iter(figures),
        })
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
    let header = ["agents", "steps", "grants", "victims", "mean", "slowest", "in fills"];
    let mut lines = vec![
        title.into(),
        format!(
            "  A fill, which places {} tasks on an empty cluster, takes {:.2?}.",
            fill.grants, fill.round
        ),
        line("scenario", header.map(String::from)),
    ];
    for row in rows {
        let steps = &row.record.steps;
        let cells = [
            row.agents.to_string(),
            steps.len().to_string(),
            steps.iter().map(|step| step.grants).sum::<u64>().to_string(),
            steps.iter().map(|step| step.victims).sum::<u64>().to_string(),
            format!("{:.2?}", row.mean()),
            format!("{:.2?}", row.slowest()),
            format!("{:.4}", row.fills(fill)),
        ];
        lines.push(line(row.name, cells));
    }
    for row in rows.iter().filter(|row| !row.record.figures.is_empty()) {
        let figures = row.record.figures.iter();
        let figures = figures.map(|(name, value)| format!("{} {value}", name.replace('_', " ")));
        lines.push(format!("  {}: {}", row.name, Vec::from_iter(figures).join(", ")));
    }
    lines.join("\n")
}
