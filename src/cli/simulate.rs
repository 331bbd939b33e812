//! `fairshard simulate`: runs a job trace through the allocator in virtual time.

mod progress;
mod rows;
mod runs;
pub mod summary;

use std::error::Error;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use fairshard::simulate::{Input, Policy, Run, Trace, TraceReader};
use fairshard::{Limits, Ordering};

use self::runs::Plan;

#[derive(clap::Args)]
pub struct Args {
    /// A trace in Standard Workload Format, a CSV of jobs, sacct's output or Philly's log; it may be gzipped
    trace: PathBuf,
    /// The nodes that the jobs run on: a CSV, or the output of `kubectl get nodes` in JSON or YAML
    #[arg(long, value_name = "NODES.csv")]
    nodes: Option<PathBuf>,
    /// Identical nodes instead of a file of them, such as count=250,cpus=64,mem=512G,gpus=8
    #[arg(long, value_name = "NAME=VALUE,…", value_delimiter = ',', value_parser = pair, conflicts_with_all = ["nodes", "processors"])]
    cluster: Vec<Pair>,
    /// The size of the machine of an SWF trace [default: the MaxProcs of its header]
    #[arg(long, value_name = "N", conflicts_with = "nodes", value_parser = clap::value_parser!(u32).range(1..))]
    processors: Option<u32>,
    /// Read a column of the jobs as another, such as queued_at=submit or ram=mem_gb, or as `ignore`
    #[arg(long, value_name = "HEADING=MEANING", value_parser = pair)]
    column: Vec<Pair>,
    /// The same for a column of the nodes
    #[arg(long, value_name = "HEADING=MEANING", value_parser = pair)]
    node_column: Vec<Pair>,
    /// Give every job a column that the file lacks, such as duration=3600
    #[arg(long, value_name = "HEADING=VALUE", value_parser = pair)]
    assume: Vec<Pair>,
    /// How dates that do not start with the year are written, such as '%d/%m/%Y %H:%M'
    #[arg(long, value_name = "FORMAT")]
    date_format: Option<String>,
    /// The orderings to compare: drf, fifo, fair, size_based_fair, random
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', default_value = "drf")]
    ordering: Vec<Ordering>,
    /// Let a job that has waited this long hold nodes until it fits [default: never]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    hold_after: Option<Duration>,
    /// Book room for the first N jobs that wait, and let others start if their time limits delay none
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=Limits::BOOKINGS as i64))]
    backfill: Option<u32>,
    /// An event log that sets weights, quotas, preemption, topology and the like; give it several times to compare policies
    #[arg(long, value_name = "LOG")]
    policy: Vec<PathBuf>,
    /// Policies to compare by name, beside any of --policy: plain, shared_gpus
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    preset: Vec<String>,
    /// Lines that every policy starts with, such as failures, maintenance and checkpoints
    #[arg(long, value_name = "LOG")]
    common: Option<PathBuf>,
    /// How many policies run at a time [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also write a CSV with a row for each job in each run
    #[arg(long, value_name = "FILE.csv")]
    jobs: Option<PathBuf>,
    /// Also write charts, as one HTML file that works offline
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

/// The value of an option that is written `NAME=VALUE`.
#[derive(Clone)]
struct Pair {
    name: String,
    value: String,
}

/// One policy under one ordering, and what came of it.
pub struct Scenario<'a> {
    /// What tells it from the others.
    pub label: String,
    /// The path of the policy's file, or the name of its preset.
    pub policy: Option<String>,
    pub run: Run<'a>,
}

pub fn run(args: Args) -> crate::Outcome {
    check_outputs(&args)?;
    let trace = read_trace(&args)?;
    let policies = read_policies(&args)?;
    // These come first, so that a misread column can be seen without waiting for a long run.
    summary::columns(&trace).iter().try_for_each(|line| writeln!(io::stderr(), "{line}"))?;

    let (mut plans, orderings) = (Vec::new(), distinct(&args.ordering));
    for (name, policy) in &policies {
        for &&ordering in &orderings {
            let is_named = policies.len() > 1 || !args.preset.is_empty();
            let label = match (name.as_ref().filter(|_| is_named), orderings.len()) {
                (None, _) => ordering.to_string(),
                (Some(name), 1) => name.clone(),
                (Some(name), _) => format!("{name} {ordering}"),
            };
            plans.push(Plan {
                label,
                name: name.clone(),
                policy: policy.clone().ordering(ordering),
            });
        }
    }
    let cores = || std::thread::available_parallelism().ok();
    let threads = args.threads.or_else(cores).unwrap_or(NonZeroUsize::MIN);
    let scenarios = runs::side_by_side(&trace, &plans, threads)?;

    let (setting, notes) =
        (summary::setting(&trace, &scenarios), summary::notes(&trace, &scenarios));
    if args.json {
        writeln!(io::stdout(), "{:#}", summary::json(&scenarios))?;
        notes.iter().try_for_each(|note| writeln!(io::stderr(), "note: {note}"))?;
    } else {
        let tables = [summary::table(&trace, &scenarios), summary::hours_table(&scenarios)];
        write!(io::stdout(), "{}", summary::text(&setting, &tables, &notes))?;
    }
    if let Some(path) = &args.jobs {
        rows::save(path, &trace, &scenarios)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    if let Some(path) = &args.report {
        let name = args.trace.file_name().unwrap_or_default().to_string_lossy();
        let page = crate::report::simulation(&name, &setting, &trace, &scenarios, &notes);
        crate::report::save(path, &page)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// `--jobs` is easily taken for the option that names the input.
fn check_outputs(args: &Args) -> Result<(), String> {
    let inputs =
        [&args.trace].into_iter().chain(&args.nodes).chain(&args.policy).chain(&args.common);
    let inputs: Vec<_> = inputs.filter_map(|path| path.canonicalize().ok()).collect();
    let is_input = |path: &Path| path.canonicalize().is_ok_and(|path| inputs.contains(&path));
    match args.jobs.iter().chain(&args.report).find(|path| path.is_file() && is_input(path)) {
        Some(path) => Err(format!("{} is an input, and would be overwritten", path.display())),
        None => Ok(()),
    }
}

fn read_trace(args: &Args) -> Result<Trace, Box<dyn Error>> {
    let mut reader = TraceReader::new(Input::open(&args.trace)?);
    if let Some(path) = &args.nodes {
        reader = reader.nodes(Input::open(path)?);
    }
    if !args.cluster.is_empty() {
        let mut table = csv::Writer::from_writer(Vec::new());
        table.write_record(args.cluster.iter().map(|pair| &pair.name))?;
        table.write_record(args.cluster.iter().map(|pair| &pair.value))?;
        reader = reader.nodes(Input::text("--cluster", String::from_utf8(table.into_inner()?)?)?);
    }
    reader = args.processors.into_iter().fold(reader, TraceReader::processors);
    reader = args.date_format.iter().fold(reader, TraceReader::date_format);
    reader = args.column.iter().fold(reader, |r, pair| r.column(&pair.name, &pair.value));
    reader = args.node_column.iter().fold(reader, |r, pair| r.node_column(&pair.name, &pair.value));
    reader = args.assume.iter().fold(reader, |r, pair| r.assume(&pair.name, &pair.value));
    Ok(reader.read()?)
}

/// Each policy with its name, or else the default one.
fn read_policies(args: &Args) -> Result<Vec<(Option<String>, Policy)>, fairshard::simulate::Error> {
    let common = args.common.as_ref().map(Input::open).transpose()?;
    let read = |own: Option<Input>| {
        let policy = Policy::read_all(common.iter().chain(&own))?;
        let policy = args.backfill.into_iter().fold(policy, Policy::backfill);
        Ok(args.hold_after.into_iter().fold(policy, Policy::hold_after))
    };
    let mut policies = Vec::new();
    for name in distinct(&args.preset) {
        policies.push((Some(name.clone()), read(Some(Input::preset(name)))?));
    }
    for path in distinct(&args.policy) {
        policies.push((Some(path.display().to_string()), read(Some(Input::open(path)?))?));
    }
    if policies.is_empty() {
        policies.push((None, read(None)?));
    }
    Ok(policies)
}

fn distinct<T: PartialEq>(values: &[T]) -> Vec<&T> {
    let firsts = values.iter().enumerate().filter(|&(at, value)| !values[..at].contains(value));
    firsts.map(|(_, value)| value).collect()
}

fn pair(text: &str) -> Result<Pair, String> {
    let (name, value) = text.split_once('=').ok_or("NAME=VALUE is wanted")?;
    Ok(Pair { name: name.into(), value: value.into() })
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=9e9).contains(seconds));
    let seconds: f64 = seconds.ok_or("a number of seconds from 0 to 285 years is wanted")?;
    Ok(Duration::from_micros((seconds * 1e6).round() as u64))
}
