//! `fairshard bench`.

mod cycles;
mod scenarios;

use std::path::PathBuf;

use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use fairshard::Limits;
use indicatif::style::TemplateError;
use indicatif::{ProgressBar, ProgressStyle};

use crate::workloads::cycles::{Answers, Workload};
use crate::workloads::scenarios::SCENARIOS;

const DEFAULT_AGENTS: usize = 10_000;

#[derive(clap::Args)]
pub struct Args {
    /// What to run. The first six repeat a cycle; the others are scenarios, with fixed steps
    #[arg(default_value = "decline-offers", value_parser = workload_name())]
    workload: String,
    /// Agents in the cluster [default: 10000; 1000 for combined; 2288 for lab-week]
    #[arg(long, value_parser = up_to(Limits::AGENTS))]
    agents: Option<usize>,
    /// Frameworks in the cluster; not for scenarios [default: 1000]
    #[arg(long, value_parser = up_to(Limits::MEMBERS))]
    frameworks: Option<usize>,
    /// Rounds to run; not for scenarios [default: 100; 20 for task-churn and quota-roles; 5 for swarm-fill]
    #[arg(long, value_parser = up_to(1_000_000))]
    rounds: Option<usize>,
    /// Times to run a scenario; each step counts with its best time [default: 3]
    #[arg(long, value_parser = up_to(1000))]
    runs: Option<usize>,
    /// Threads to share the work; it changes no answer
    #[arg(long, default_value_t = 1, value_parser = crate::shard_count)]
    shards: usize,
    /// Seed of the workload's random choices
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How offers are declined; not for scenarios [default: all]
    #[arg(long)]
    answers: Option<Answers>,
    /// Print every round's figures as JSON
    #[arg(long)]
    json: bool,
    /// Also write charts, as one HTML file that works offline
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

fn workload_name() -> impl TypedValueParser<Value = String> {
    let cycles = Workload::value_variants().iter().filter_map(Workload::to_possible_value);
    let scenarios = SCENARIOS.iter().map(|one| PossibleValue::new(one.name).help(one.about));
    let all = PossibleValue::new("scenarios").help("Every scenario, in one table");
    PossibleValuesParser::new(cycles.chain(scenarios).chain([all]))
}

fn up_to(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}

pub fn run(args: Args) -> crate::Outcome {
    if let Ok(workload) = Workload::from_str(&args.workload, false) {
        return cycles::run(workload, &args);
    }
    let named = SCENARIOS.iter().find(|scenario| scenario.name == args.workload);
    scenarios::run(named.map_or(SCENARIOS, std::slice::from_ref), &args)
}

fn progress_bar(steps: usize) -> Result<ProgressBar, TemplateError> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}")?;
    Ok(ProgressBar::new(steps as u64).with_style(style))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
