//! `fairshard plan`: where a Swarm stack's tasks would run.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use fairshard::swarm::{self, Plan};

const SOMETHING_WAITS: u8 = 3;
/// One long name must not widen every row.
const WIDEST_COLUMN: usize = 64;

#[derive(clap::Args)]
#[command(
    after_help = "The exit status is 0 if every task fits, 3 if any waits, and 1 for an error."
)]
pub struct Args {
    /// The compose files, each overriding those before it; variables come from the environment
    #[arg(value_name = "STACK.yml", required = true)]
    stacks: Vec<PathBuf>,
    /// The output of `docker node inspect $(docker node ls -q)`
    #[arg(long, value_name = "NODES.json")]
    nodes: PathBuf,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Fail if `docker stack deploy` would refuse the stack or read it differently
    #[arg(long)]
    strict: bool,
}

pub fn run(args: Args) -> crate::Outcome {
    let stacks = args.stacks.iter().map(|path| open(path)).collect::<Result<Vec<_>, _>>()?;
    let stacks = stacks.iter().map(|(name, file)| (name.as_str(), file));
    let (nodes_name, nodes) = open(&args.nodes)?;
    let plan = swarm::plan_merged(stacks, (&nodes_name, nodes), |name| std::env::var(name).ok())
        .map_err(|error| printable(&error.to_string()))?;
    let errors: HashSet<_> = plan.refusals.iter().filter(|_| args.strict).collect();
    for warning in &plan.warnings {
        let level = if errors.contains(warning) { "error" } else { "warning" };
        writeln!(io::stderr(), "{level}: {}", printable(warning))?;
    }
    if !errors.is_empty() {
        return Ok(ExitCode::FAILURE);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let written =
        if args.json { write_json(&mut out, &plan) } else { write_table(&mut out, &plan) };
    match written.and_then(|()| out.flush()) {
        // The status still tells whether the stack fits when `head` has stopped reading.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ if plan.pending.is_empty() => Ok(ExitCode::SUCCESS),
        _ => Ok(SOMETHING_WAITS.into()),
    }
}

fn open(path: &Path) -> Result<(String, File), String> {
    let name = printable(&path.to_string_lossy());
    let file = File::open(path).map_err(|error| format!("{name}: {error}"))?;
    Ok((name, file))
}

fn write_json(out: &mut impl Write, plan: &Plan) -> io::Result<()> {
    serde_json::to_writer(&mut *out, plan)?;
    writeln!(out)
}

fn write_table(out: &mut impl Write, plan: &Plan) -> io::Result<()> {
    let mut ids = HashMap::new();
    let hostnames_repeat = (plan.placements.iter())
        .any(|task| *ids.entry(&task.node).or_insert(&task.node_id) != &task.node_id);
    let mut rows = vec![["TASK", "NODE", "ENVIRONMENT"].map(String::from)];
    for task in &plan.placements {
        let id = if hostnames_repeat { format!(" ({})", task.node_id) } else { String::new() };
        let env: Vec<_> = task.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        rows.push(
            [&task.task, &(task.node.clone() + &id), &env.join(" ")].map(|cell| printable(cell)),
        );
    }
    if !plan.placements.is_empty() {
        let [first, second] = [0, 1].map(|column| {
            rows.iter()
                .map(|row| row[column].chars().count())
                .fold(0, usize::max)
                .min(WIDEST_COLUMN)
        });
        for [task, node, env] in &rows {
            writeln!(out, "{}", format!("{task:first$}  {node:second$}  {env}").trim_end())?;
        }
        writeln!(out)?;
    }
    let waiting: u128 = plan.pending.iter().map(|pending| u128::from(pending.count)).sum();
    writeln!(out, "{} placed, {waiting} waiting", plan.placements.len())?;
    for pending in &plan.pending {
        let wait = if pending.count == 1 { "task waits" } else { "tasks wait" };
        writeln!(out, "{}: {} {wait}", printable(&pending.service), pending.count)?;
        for cause in pending.reason.split("; ") {
            writeln!(out, "  {}", printable(cause))?;
        }
    }
    Ok(())
}

/// Escapes what a terminal would obey instead of showing. Text is escaped in runs, which leaves a
/// combining accent on its letter.
fn printable(text: &str) -> String {
    const KEPT: [char; 3] = ['"', '\'', '\\'];
    let mut shown = String::with_capacity(text.len());
    for piece in text.split_inclusive(KEPT) {
        let run = piece.trim_end_matches(KEPT);
        shown.extend(run.escape_debug());
        shown += &piece[run.len()..];
    }
    shown
}
