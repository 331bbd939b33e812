//! The `fairshard` command.

mod bench;
mod parse;
mod plan;
mod repair;
mod replay;
mod report;
mod show;
mod simulate;
mod workloads;

use std::error::Error;
use std::io;
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static GLOBAL: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome = Result<ExitCode, Box<dyn Error>>;

/// Decides who gets which resources in a cluster.
#[derive(Parser)]
#[command(name = "fairshard", version)]
enum Command {
    /// Runs an event log and prints its rounds
    Replay(replay::Args),
    /// Shows the teams, the queue and the free room in a snapshot or a state directory
    Show(show::Args),
    /// Inspects a state directory, and can make a damaged one go on from its last good change
    Repair(repair::Args),
    /// Runs a built-in workload and prints throughput and latency
    Bench(bench::Args),
    /// Prints resources or attributes as JSON, or says what is wrong with them
    Parse(parse::Args),
    /// Says where a Docker Swarm stack's tasks would run, and on which devices
    Plan(plan::Args),
    /// Runs a job trace through the allocator, to compare orderings and policies
    Simulate(Box<simulate::Args>),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Replay(args) => replay::run(args),
        Command::Show(args) => show::run(args),
        Command::Repair(args) => repair::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Parse(args) => parse::run(args),
        Command::Plan(args) => plan::run(args),
        Command::Simulate(args) => simulate::run(*args),
    };
    outcome.unwrap_or_else(|error| {
        // A reader that has seen enough, such as `head`, needs no message.
        if error.downcast_ref().is_none_or(|e: &io::Error| e.kind() != io::ErrorKind::BrokenPipe) {
            eprintln!("error: {error}");
        }
        ExitCode::FAILURE
    })
}

fn shard_count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=fairshard::Limits::SHARDS).contains(count));
    count.ok_or_else(|| format!("a number from 1 to {} is wanted", fairshard::Limits::SHARDS))
}
