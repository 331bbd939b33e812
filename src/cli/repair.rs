//! `fairshard repair`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use fairshard::store::{self, Inspection};

#[derive(clap::Args)]
pub struct Args {
    /// The state directory, which no process may have open
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Go on from the last good change, and set the rest aside; without this, nothing is changed
    #[arg(long)]
    apply: bool,
}

pub fn run(Args { directory, apply }: Args) -> crate::Outcome {
    let found = if apply { store::repair(&directory) } else { store::inspect(&directory) }?;
    let mut out = io::stdout().lock();
    let Some(damage) = &found.damage else {
        writeln!(out, "{} is sound, up to change {}", directory.display(), found.last_good)?;
        return Ok(ExitCode::SUCCESS);
    };
    writeln!(out, "{damage}")?;
    match found.last_good {
        0 => writeln!(out, "last good change: none, since no snapshot can be read")?,
        change => writeln!(out, "last good change: {change}")?,
    }
    writeln!(out, "lost: {}", loss(&found))?;
    for file in &found.set_aside {
        writeln!(out, "set aside: {}", file.display())?;
    }
    let start = if found.last_good == 0 { "an empty state" } else { "the last good change" };
    if apply {
        writeln!(out, "It now opens with {start}. Compare it with your nodes before any round.")?;
        return Ok(ExitCode::SUCCESS);
    }
    writeln!(out, "Nothing was changed. To go on from {start}, run this again with --apply.")?;
    Ok(ExitCode::FAILURE)
}

fn loss(found: &Inspection) -> String {
    let first = found.last_good + 1;
    match found.reached {
        None => "unknown, since no sound file says how far it had got".into(),
        Some(last) if last < first => "no change".into(),
        Some(last) if last == first => format!("change {last}"),
        Some(last) => format!("changes {first} to {last}"),
    }
}
