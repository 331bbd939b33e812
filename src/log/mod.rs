//! The event log: one JSON object a line, each a call on an allocator. See `docs/event-log.md`.
//!
//! ```
//! use fairshard::Config;
//! use fairshard::log::Replay;
//!
//! let mut replay = Replay::new(Config::default());
//! replay.apply(r#"{"op":"add_agent","agent":"a","resources":"cpus:4"}"#)?;
//! replay.apply(r#"{"op":"add_framework","framework":"f"}"#)?;
//! let round = replay.apply(r#"{"op":"allocate"}"#)?.expect("a round has output");
//! assert_eq!(
//!     replay.render(&round),
//!     r#"{"round":1,"offers":[{"framework":"f","role":"*","agent":"a","resources":"cpus:4"}]}"#
//! );
//! # Ok::<(), fairshard::Error>(())
//! ```

mod call;
mod command;
mod lookup;
mod recorded;
mod render;
mod reply;
mod warnings;

pub use command::Command;
pub use reply::Reply;

pub(crate) use self::call::Caller;
use self::call::Outcome;
#[cfg(feature = "store")]
pub(crate) use self::command::parse_recorded;
use self::recorded::Twin;
use self::render::Names;
use crate::api::Event;
use crate::error::{Error, Result, check_limit};
use crate::{
    Allocator, Config, Explanation, Forecast, FrameworkId, Limits, OfferRound, Placement,
    PlacementRound, Status,
};

/// Runs an event log on an allocator. A line that fails changes nothing, and the next may follow.
#[derive(Debug)]
pub struct Replay {
    allocator: Allocator,
    may_save: bool,
    recomputes: bool,
    twin: Twin,
    /// The pieces of a long line that have come so far.
    pieces: String,
}

/// What a line gives back.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Output {
    /// From `allocate`.
    Offers(OfferRound),
    /// From `place`.
    Placements(PlacementRound),
    /// From `explain`.
    #[non_exhaustive]
    Explanation {
        /// Who asked.
        framework: FrameworkId,
        /// The request, unless it is about offers.
        request: Option<String>,
        /// The answer.
        explanation: Explanation,
    },
    /// From `status`.
    Status(Status),
    /// The line worked, but is probably a mistake or has cost tasks or requests.
    Warning(String),
    /// From `tasks`.
    Tasks(Vec<Placement>),
    /// From `forecast`.
    Forecast(Vec<Forecast>),
    /// From any other query, such as `requests` or `agents`.
    Query(Reply),
}

impl Replay {
    /// Starts on a new allocator. A `configure` line changes the settings that it names.
    pub fn new(config: Config) -> Self {
        Allocator::new(config).into()
    }

    /// Whether a `save` line may write its file (default false).
    #[must_use]
    pub fn may_save(self, may_save: bool) -> Self {
        Self { may_save, ..self }
    }

    /// Whether a recording's rounds decide afresh, instead of doing what they did (default false).
    /// That shows what an edited recording would have led to.
    #[must_use]
    pub fn recompute(self, recomputes: bool) -> Self {
        Self { recomputes, ..self }
    }

    /// The allocator, as the lines so far have left it.
    pub fn allocator(&self) -> &Allocator {
        &self.allocator
    }

    /// The allocator, for calls between lines.
    pub fn allocator_mut(&mut self) -> &mut Allocator {
        &mut self.allocator
    }

    /// Ends the replay.
    pub fn into_allocator(self) -> Allocator {
        self.allocator
    }

    /// Parses and runs one line of a [stored](Command::parse_stored) log. Blank lines and comments do nothing.
    pub fn apply(&mut self, line: &str) -> Result<Option<Output>> {
        Command::parse_stored(line)?.map_or(Ok(None), |command| self.run(command))
    }

    /// Runs a line that is already parsed.
    pub fn run(&mut self, line: Command) -> Result<Option<Output>> {
        self.dispatch(line).map(|outcome| self.caller().output(outcome))
    }

    /// Runs a command, and answers with all that the call returns.
    pub fn reply(&mut self, command: Command) -> Result<Reply> {
        let mut reply = self.dispatch(command).map(|outcome| self.caller().reply(outcome))?;
        reply.warning = reply.warning.or_else(|| self.take_difference());
        Ok(reply)
    }

    /// If the last line was a recorded round in which this release would decide otherwise: how.
    pub fn take_difference(&mut self) -> Option<String> {
        self.twin.difference.take()
    }

    /// An output as one line of JSON. Call it before the next line runs, which may remove a name.
    pub fn render(&self, output: &Output) -> String {
        Names::of(&self.allocator).output(output)
    }

    fn caller(&mut self) -> Caller<'_> {
        Caller { allocator: &mut self.allocator }
    }

    fn dispatch(&mut self, command: Command) -> Result<Outcome> {
        self.twin.difference = None;
        self.caller().check_cost(&command)?;
        match command.event {
            Event::Piece { text, last } => self.add_piece(&text, last, command.is_stored),
            Event::Save { file } if self.may_save => self.caller().save(&file),
            Event::Allocate { .. } if self.recomputes => {
                self.caller().call(Event::Allocate { decisions: None })
            }
            Event::Place { .. } if self.recomputes => {
                self.caller().call(Event::Place { decisions: None })
            }
            event => self.twin.call(&mut self.allocator, event),
        }
    }

    fn add_piece(&mut self, text: &str, is_last: bool, is_stored: bool) -> Result<Outcome> {
        let line = std::mem::take(&mut self.pieces) + text;
        check_limit("bytes in the pieces of a line", line.len(), Limits::RECORDED_LINE_BYTES)?;
        if !is_last {
            self.pieces = line;
            return Ok(Outcome::default());
        }
        let command = Command::from_pieces(&line, is_stored)?;
        match command.event {
            Event::Piece { .. } => Err(Error::invalid("pieces cannot make up a piece")),
            _ => self.dispatch(command),
        }
    }
}

/// Goes on from where an allocator is, such as one that was restored.
impl From<Allocator> for Replay {
    fn from(allocator: Allocator) -> Self {
        let (may_save, recomputes, twin, pieces) = Default::default();
        Self { allocator, may_save, recomputes, twin, pieces }
    }
}
