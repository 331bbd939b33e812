//! The simulator, with its options and its outcome as JSON.

use std::collections::BTreeMap;
use std::error::Error;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use fairshard::Ordering;
use fairshard::simulate::{Input, Policy, Trace, TraceReader};
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::errors::invalid;

#[derive(Deserialize)]
struct Options {
    trace: PathBuf,
    nodes: Option<PathBuf>,
    /// A table of nodes, as CSV.
    cluster: Option<String>,
    processors: Option<u32>,
    columns: BTreeMap<String, String>,
    node_columns: BTreeMap<String, String>,
    assume: BTreeMap<String, String>,
    date_format: Option<String>,
    policy: Option<PathBuf>,
    preset: Option<String>,
    common: Option<PathBuf>,
    ordering: Option<Ordering>,
    hold_after: Option<f64>,
    backfill: Option<u32>,
}

type Outcome<T> = Result<T, Box<dyn Error>>;

/// How often Python's signal handlers get their turn during a run.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// The run has a thread of its own, so that Ctrl-C returns at once even while a file is being read.
/// That thread then ends at its next round.
#[pyfunction]
pub fn run_simulation(py: Python<'_>, options: String) -> PyResult<String> {
    let (is_stopped, (sender, mut receiver)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
    let seen = is_stopped.clone();
    let worker = thread::Builder::new().name("fairshard-simulate".into()).spawn(move || {
        // Nobody listens after an interrupt.
        _ = sender.send(run(&options, &seen).map_err(|error| error.to_string()));
    })?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(SIGNAL_CHECK)) {
            Ok(outcome) => return outcome.map_err(invalid),
            Err(RecvTimeoutError::Timeout) => {
                py.check_signals().inspect_err(|_| is_stopped.store(true, Relaxed))?
            }
            Err(RecvTimeoutError::Disconnected) => {
                std::panic::resume_unwind(worker.join().expect_err("only a panic sends nothing"))
            }
        }
    }
}

fn run(options: &str, is_stopped: &AtomicBool) -> Outcome<String> {
    let options: Options = serde_json::from_value(serde_json::from_str(options)?)?;
    let trace = read_trace(&options)?;
    let go_on = |_| match is_stopped.load(Relaxed) {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    };
    let run =
        trace.run_until_stopped(&read_policy(&options)?, go_on)?.ok_or("it was interrupted")?;
    let row = |job: fairshard::simulate::JobRow<'_>| {
        let mut row = json!(job);
        if let Value::Object(cells) = &mut row {
            cells.remove("resources");
            let amounts = trace.capacities().iter().map(|c| {
                (format!("{}_per_task", c.name), job.resources.quantity(&c.name).to_f64().into())
            });
            cells.extend(amounts);
        }
        row.to_string()
    };
    let jobs: Vec<_> = run.jobs().map(row).collect();
    let notes = Vec::from_iter(trace.notes().iter().chain(run.notes()));
    Ok(format!(
        r#"{{"figures":{},"notes":{},"jobs":[{}]}}"#,
        json!(run.figures()),
        json!(notes),
        jobs.join(",")
    ))
}

fn read_trace(options: &Options) -> Outcome<Trace> {
    let mut reader = TraceReader::new(Input::open(&options.trace)?);
    let (file, table) = (
        options.nodes.iter().map(Input::open),
        options.cluster.iter().map(|csv| Input::text("cluster", csv)),
    );
    for nodes in file.chain(table) {
        reader = reader.nodes(nodes?);
    }
    reader = options.processors.into_iter().fold(reader, TraceReader::processors);
    reader = options.date_format.iter().fold(reader, TraceReader::date_format);
    reader =
        options.columns.iter().fold(reader, |r, (heading, meaning)| r.column(heading, meaning));
    reader = options
        .node_columns
        .iter()
        .fold(reader, |r, (heading, meaning)| r.node_column(heading, meaning));
    reader = options.assume.iter().fold(reader, |r, (heading, value)| r.assume(heading, value));
    Ok(reader.read()?)
}

fn read_policy(options: &Options) -> Outcome<Policy> {
    let files = options.common.iter().chain(&options.policy).map(Input::open);
    let mut logs = files.collect::<Result<Vec<_>, _>>()?;
    logs.extend(options.preset.as_deref().map(Input::preset));
    let mut policy = Policy::read_all(&logs)?;
    policy = options.ordering.into_iter().fold(policy, Policy::ordering);
    policy = options.backfill.into_iter().fold(policy, Policy::backfill);
    let wait = options
        .hold_after
        .map(Duration::try_from_secs_f64)
        .transpose()
        .map_err(|error| format!("hold_after: {error}"))?;
    Ok(wait.into_iter().fold(policy, Policy::hold_after))
}
