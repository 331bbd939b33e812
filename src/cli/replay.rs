//! `fairshard replay`.

mod session;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use fairshard::log::Replay;
use fairshard::store::{self, Store};
use fairshard::{Allocator, Config, Limits};

use self::session::{Session, Style};

#[derive(clap::Args)]
pub struct Args {
    /// The event log, or - for standard input, which is answered line by line
    log: PathBuf,
    /// Threads to share the work; it changes no answer
    #[arg(long, default_value_t = 1, value_parser = crate::shard_count)]
    shards: usize,
    /// Print counts and times instead of lists
    #[arg(long)]
    summary: bool,
    /// Print a bad line's error as JSON and go on
    #[arg(long)]
    keep_going: bool,
    /// Answer every line with exactly one line of JSON, and go on after an error
    #[arg(long, conflicts_with = "summary")]
    replies: bool,
    /// Keep the state in this directory, and sync each change before printing anything of it
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Let a recording's rounds decide afresh, instead of doing what they did
    #[arg(long)]
    recompute: bool,
    /// Start from this snapshot
    #[arg(long, value_name = "FILE")]
    restore: Option<PathBuf>,
    /// Write a snapshot at the end, unless the replay fails; a regular file is replaced atomically
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

fn open(directory: &Path, shards: usize) -> Result<(Store, Allocator), String> {
    let (store, allocator) =
        Store::open_with_stored_settings(directory, shards).map_err(|error| match error {
            store::Error::Damaged { .. } => {
                format!(
                    "{error}\n`fairshard repair {}` says what can be saved",
                    directory.display()
                )
            }
            _ => error.to_string(),
        })?;
    if let Some(file) = store.torn_record() {
        let (bytes, file) = (store.dropped_bytes(), file.display());
        eprintln!("warning: a torn last record of {bytes} bytes is set aside as {file}");
    }
    Ok((store, allocator))
}

/// The allocator to start with, and its state directory if it has one.
fn start(args: &Args) -> Result<(Allocator, Option<Store>), Box<dyn std::error::Error>> {
    let config = Config::default().shards(args.shards);
    let (mut store, stored) =
        args.state.as_ref().map(|path| open(path, args.shards)).transpose()?.unzip();
    let Some(path) = &args.restore else {
        return Ok((stored.unwrap_or_else(|| Allocator::new(config)), store));
    };
    if store.as_ref().is_some_and(|store| store.sequence() > 0) {
        return Err(
            "--restore would replace what the state directory holds; give an empty one".into()
        );
    }
    let restored =
        File::open(path).map_err(Into::into).and_then(|file| Allocator::restore(file, args.shards));
    let mut allocator = restored.map_err(|error| format!("{}: {error}", path.display()))?;
    if let Some(store) = &mut store {
        store.note(&mut allocator);
    }
    Ok((allocator, store))
}

pub fn run(args: Args) -> crate::Outcome {
    let is_piped = args.log.as_os_str() == "-";
    let name = if is_piped { "standard input".into() } else { args.log.display().to_string() };
    let unreadable = |error: io::Error| format!("{name}: {error}");
    let source: Box<dyn Read> = match is_piped {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(&args.log).map_err(unreadable)?),
    };
    // The decoder waits for three bytes, which a program that awaits each reply may not send.
    let decoder: Box<dyn Read> = match is_piped && args.replies {
        true => source,
        false => Box::new(fairshard::as_utf8(source)),
    };
    let mut input = BufReader::with_capacity(1 << 16, decoder);
    let (allocator, store) = start(&args)?;
    let style = match (args.replies, args.summary) {
        (true, _) => Style::Replies,
        (_, true) => Style::Summary,
        _ => Style::Outputs,
    };
    let mut session = Session::new(
        Replay::from(allocator).may_save(true).recompute(args.recompute),
        store,
        style,
    );

    let (mut line, mut outcome) = (Vec::new(), Ok(()));
    for number in 1.. {
        // Whoever drives us may be waiting for an answer before sending more.
        if !input.buffer().contains(&b'\n') || session.holds_much() {
            session.release()?;
        }
        line.clear();
        let mut bounded = input.by_ref().take(Limits::LINE_BYTES as u64 + 1);
        if bounded.read_until(b'\n', &mut line).map_err(unreadable)? == 0 {
            break;
        }
        let is_whole = line.pop_if(|last| *last == b'\n').is_some();
        match session.step(number, &line) {
            Ok(()) => {}
            Err(refusal) if args.keep_going || args.replies => {
                session.report(number, &refusal);
                if !is_whole {
                    session.release()?;
                    input.skip_until(b'\n').map_err(unreadable)?;
                }
            }
            Err(refusal) => {
                outcome = Err(format!("{name}, line {number}: {}", refusal.message));
                break;
            }
        }
    }
    session.release()?;
    outcome?;

    let replay = session.finish()?;
    if let Some(path) = &args.save {
        let saved = replay.allocator().save_to_file(path);
        saved.map_err(|error| format!("cannot save {}: {error}", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}
