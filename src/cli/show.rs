//! `fairshard show`: the teams, the queue and the free room of a stored allocator.

mod agents;
mod overview;
mod source;
mod tables;

use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use atomic_write_file::AtomicWriteFile;
use fairshard::Allocator;

pub use self::agents::Agent;
pub use self::overview::{Booking, Overview};
pub use self::tables::{Listing, amount, headline, listings, visible};
use crate::report;

/// So many rows of each table fit a screen.
const ROWS: usize = 30;

/// Moves a terminal's cursor to the top, and clears the screen.
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// A snapshot, or a state directory, which another process may have open
    state: PathBuf,
    /// The resource to count [default: gpu or gpus, else cpus]
    #[arg(long, value_name = "NAME")]
    resource: Option<String>,
    /// The attributes that group the agents, widest first [default: the topology, else block and rack]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    by: Vec<String>,
    /// The most rows in a table, and requests in the JSON's queue [default: 30, and all in JSON]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print one line of JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Go on until Ctrl-C, and show it again whenever it has changed, looking every so many seconds
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, require_equals = true, default_missing_value = "2", value_parser = interval)]
    watch: Option<Duration>,
    /// Also write a map of the cluster and its bookings, as one HTML file that works offline
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

pub fn run(args: Args) -> crate::Outcome {
    args.report.iter().try_for_each(|report| check_apart(report, &args.state))?;
    let mut seen = source::stamp(&args.state);
    show(&args, &source::read(&args.state)?)?;
    let Some(interval) = args.watch else { return Ok(ExitCode::SUCCESS) };
    loop {
        std::thread::sleep(interval);
        let stamp = source::stamp(&args.state);
        if stamp == seen {
            continue;
        }
        seen = stamp;
        match source::read(&args.state) {
            Ok(allocator) => show(&args, &allocator)?,
            // The state may be in the middle of being replaced, so the watch goes on.
            Err(error) => writeln!(io::stderr(), "warning: {error}")?,
        }
    }
}

fn show(args: &Args, allocator: &Allocator) -> Result<(), Box<dyn Error>> {
    let rows = args.limit.unwrap_or(ROWS);
    let queued = if args.json { args.limit } else { Some(rows) };
    let overview = Overview::new(allocator, args.resource.as_deref(), &args.by, queued)?;
    if let Some(path) = &args.report {
        let name = args.state.file_name().unwrap_or(args.state.as_os_str()).to_string_lossy();
        let page = report::cluster(&name, &overview, rows, args.watch);
        match args.watch {
            None => report::save(path, &page)?,
            Some(_) => replace(path, &page)
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?,
        }
    }
    let mut out = io::stdout().lock();
    if args.json {
        return Ok(writeln!(out, "{}", serde_json::to_string(&overview)?)?);
    }
    let (before, after) = match args.watch {
        None => ("", ""),
        Some(_) if out.is_terminal() => (CLEAR_SCREEN, ""),
        Some(_) => ("", "\n"),
    };
    let tables: String =
        listings(&overview, rows).iter().map(|table| format!("\n{table}")).collect();
    Ok(write!(out, "{before}{}\n{tables}{after}", headline(&overview))?)
}

/// A browser that reloads the page must never find half of it.
fn replace(path: &Path, page: &str) -> io::Result<()> {
    let mut file = AtomicWriteFile::open(path)?;
    file.write_all(page.as_bytes())?;
    file.commit()
}

/// Nothing may be written over the snapshot or into the state directory.
fn check_apart(report: &Path, state: &Path) -> Result<(), String> {
    let folder = || std::path::absolute(report).ok()?.parent()?.canonicalize().ok();
    match (report.canonicalize().ok().or_else(folder), state.canonicalize()) {
        (Some(place), Ok(state)) if place.starts_with(&state) => {
            Err(format!("the report would change {}; write it elsewhere", state.display()))
        }
        _ => Ok(()),
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=86_400.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("a number of seconds from 0.01 to 86400 is wanted".into())
}
