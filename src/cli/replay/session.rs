//! Running lines, and holding back what they print until their changes are stored.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use fairshard::log::{Command, Output, Replay, Reply};
use fairshard::store::Store;
use fairshard::{ErrorKind, Limits};
use serde_json::json;

/// Warnings past this many are only counted, since one slip is often on every agent.
const WARNINGS: usize = 10;

/// Output and changes are let go once there are so many bytes of them, even if more lines wait.
const HELD_BYTES: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Outputs,
    Summary,
    Replies,
}

/// Why a line has done nothing.
pub struct Refusal {
    pub message: String,
    kind: ErrorKind,
}

impl From<fairshard::Error> for Refusal {
    fn from(error: fairshard::Error) -> Self {
        Self { message: error.to_string(), kind: error.kind() }
    }
}

pub struct Session {
    replay: Replay,
    store: Option<Store>,
    style: Style,
    /// The count and the time of each op.
    totals: BTreeMap<String, (u64, Duration)>,
    warnings: usize,
    /// What waits for standard output and for standard error, and the first line that it is about.
    held_output: String,
    held_warnings: String,
    first_held: Option<u64>,
}

impl Session {
    pub fn new(replay: Replay, store: Option<Store>, style: Style) -> Self {
        let (totals, warnings, held_output, held_warnings, first_held) = Default::default();
        Self { replay, store, style, totals, warnings, held_output, held_warnings, first_held }
    }

    pub fn step(&mut self, number: u64, bytes: &[u8]) -> Result<(), Refusal> {
        self.first_held.get_or_insert(number);
        let command = parse(bytes, self.style)?;
        let is_change = command.as_ref().is_some_and(|command| !command.is_query());
        if let Some(store) =
            self.store.as_mut().filter(|_| command.as_ref().is_some_and(|c| c.op() == "save"))
        {
            // A file must not hold changes that the directory then refuses.
            store
                .sync()
                .map_err(|error| Refusal { message: error.to_string(), kind: ErrorKind::Io })?;
        }
        let mut reply = None;
        match command {
            Some(command) if self.style == Style::Replies => {
                reply = Some(self.replay.reply(command)?)
            }
            Some(command) => self.run(number, command)?,
            None => reply = (self.style == Style::Replies).then(Reply::default),
        }
        if let Some(store) = self.store.as_mut().filter(|_| is_change) {
            store.note(self.replay.allocator_mut());
        }
        if let Some(mut reply) = reply {
            reply.sequence = self.store.as_ref().map(Store::sequence);
            self.print(reply.to_string());
        }
        Ok(())
    }

    fn run(&mut self, number: u64, command: Command) -> fairshard::Result<()> {
        let (op, start) = (command.op().to_owned(), Instant::now());
        let output = self.replay.run(command)?;
        let time = start.elapsed();
        let total = self.totals.entry(op).or_default();
        *total = (total.0 + 1, total.1 + time);

        if let Some(difference) = self.replay.take_difference() {
            self.warn(number, &difference);
        }
        let summary = output
            .as_ref()
            .filter(|_| self.style == Style::Summary)
            .and_then(|output| summary(output, time));
        match (&output, summary) {
            (Some(Output::Warning(warning)), _) => self.warn(number, warning),
            (_, Some(summary)) => self.print(summary),
            (Some(output), None) => self.print(self.replay.render(output)),
            (None, None) => {}
        }
        Ok(())
    }

    pub fn report(&mut self, number: u64, Refusal { message, kind }: &Refusal) {
        let kind = if self.style == Style::Replies {
            format!(r#","kind":{}"#, json!(kind))
        } else {
            String::new()
        };
        self.print(format!(r#"{{"line":{number},"error":{}{kind}}}"#, json!(message)));
    }

    fn print(&mut self, line: String) {
        // A round's line may have megabytes, which are not worth copying.
        match self.held_output.is_empty() && line.len() > HELD_BYTES {
            true => self.held_output = line,
            false => self.held_output += &line,
        }
        self.held_output.push('\n');
    }

    fn warn(&mut self, number: u64, warning: &str) {
        self.warnings += 1;
        if self.warnings <= WARNINGS {
            self.held_warnings += &format!("warning: line {number}: {warning}\n");
        }
    }

    pub fn holds_much(&self) -> bool {
        self.held_output.len() + self.store.as_ref().map_or(0, Store::unsynced_bytes) >= HELD_BYTES
    }

    /// Stores the changes so far, and then prints what has been held back.
    pub fn release(&mut self) -> Result<(), Box<dyn Error>> {
        let (stored, first) =
            (self.store.as_mut().map_or(Ok(()), Store::sync), self.first_held.take());
        if let Err(error) = &stored {
            (self.held_output, self.held_warnings) = Default::default();
            if let Some(number) = first.filter(|_| self.style == Style::Replies) {
                self.report(number, &Refusal { message: error.to_string(), kind: ErrorKind::Io });
            }
        }
        io::stderr().write_all(std::mem::take(&mut self.held_warnings).as_bytes())?;
        io::stdout().write_all(self.held_output.as_bytes())?;
        self.held_output.clear();
        Ok(stored?)
    }

    pub fn finish(self) -> Result<Replay, Box<dyn Error>> {
        if self.warnings > WARNINGS {
            eprintln!("warning: {} more warnings were not shown", self.warnings - WARNINGS);
        }
        if self.style == Style::Summary {
            let total = |(op, (count, time))| (op, json!({"count": count, "micros": micros(time)}));
            let totals: BTreeMap<_, _> = self.totals.into_iter().map(total).collect();
            writeln!(io::stdout(), "{}", json!({ "totals": totals }))?;
        }
        self.store.map_or(Ok(()), Store::close)?;
        Ok(self.replay)
    }
}

fn parse(bytes: &[u8], style: Style) -> Result<Option<Command>, Refusal> {
    if bytes.len() > Limits::LINE_BYTES {
        let message = format!("the line is longer than the limit of {} bytes", Limits::LINE_BYTES);
        return Err(Refusal { message, kind: ErrorKind::LimitExceeded });
    }
    let not_text = |error| Refusal {
        message: format!("the line is not UTF-8: {error}"),
        kind: ErrorKind::Invalid,
    };
    // A program that wants replies makes new calls. Any other input may be an earlier release's log.
    let parse = if style == Style::Replies { Command::parse } else { Command::parse_stored };
    Ok(parse(str::from_utf8(bytes).map_err(not_text)?)?)
}

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1000.0
}

/// A round's counts and its time. A count after the first is left out if it is zero.
fn summary(output: &Output, time: Duration) -> Option<String> {
    let (round, counts) = match output {
        Output::Offers(r) => (
            r.number,
            vec![
                ("offers", r.offers.len()),
                ("inverse_offers", r.inverse_offers.len()),
                ("rescinded", r.rescinded.len()),
            ],
        ),
        Output::Placements(r) => {
            (r.number, vec![("placements", r.placements.len()), ("preemptions", r.evictions.len())])
        }
        _ => return None,
    };
    let shown = counts.iter().enumerate().filter(|(index, count)| *index == 0 || count.1 > 0);
    let counts: String = shown.map(|(_, (name, count))| format!(r#""{name}":{count},"#)).collect();
    Some(format!(r#"{{"round":{round},{counts}"micros":{:?}}}"#, micros(time)))
}
