//! Runs a generated history on the reference and on engines with 1, 2 and 7 shards, and panics at
//! the first difference, printing the event log that leads to it.
//!
//! A fuzz target can take in this folder and `choices.rs` with `#[path]`, and call
//! `run(Theme::ALL[n], Choices::Bytes(data))`. They need the features `log` and `snapshot`.

pub mod bag;
pub mod call;
mod compare;
mod engine;
mod history;
pub mod reference;
pub mod values;

use fairshard::Allocator;
use fairshard::log::{Output, Replay};

use crate::choices::Choices;
use call::{Ask, Call, Settings};
use engine::{Ids, Returned};
use history::History;
pub use history::Theme;
use reference::Reference;

/// Shards, and agents a page. Pages are tiny so that a few agents are enough to wake the workers.
const LAYOUTS: [(usize, usize); 3] = [(1, 512), (2, 1), (7, 2)];

/// Far more rounds than preemption needs to come to rest on a generated cluster.
const ROUNDS_TO_REST: usize = 60;

/// From this many agents on, the checks that visit everything are spaced out.
const LARGE: usize = 30;

/// Runs one history, and returns how much happened in it.
pub fn run(theme: Theme, choices: Choices<'_>) -> fairshard::Counters {
    let origin = format!("{theme:?}, {}", choices.origin());
    let mut history = History::new(theme, choices);
    let mut trial = Trial::new(origin, history.settings.clone());
    let restart = history.choices.below(theme.steps());
    for step in 0..theme.steps() {
        if history.choices.is_spent() {
            break;
        }
        if step == restart {
            trial.restart_from_snapshot(history.choices.of(&[1, 3, 7]));
            trial.engines.push(trial.follower.allocator().clone());
        }
        let call = history.next(&trial.reference);
        trial.step(call);
    }
    if history.settings.preemption {
        trial.come_to_rest();
    }
    trial.check_replay();
    trial.engines[0].counters()
}

pub struct Trial {
    pub reference: Reference,
    engines: Vec<Allocator>,
    /// It repeats the first engine's recording, and so decides nothing itself.
    follower: Replay,
    ids: Ids,
    origin: String,
    log: String,
    rounds: Vec<Output>,
    latest: Option<Call>,
    steps: usize,
}

impl Trial {
    pub fn new(origin: String, settings: Settings) -> Self {
        let config = engine::config(&settings);
        let mut engines = Vec::from(LAYOUTS.map(|(shards, page)| {
            Allocator::new(config.clone().shards(shards).parallel_threshold(page))
        }));
        engines[0].start_recording();
        let (log, reference) = (engines[0].take_recording(), Reference::new(settings));
        let mut follower = Replay::new(fairshard::Config::default());
        follower.apply(&log).unwrap();
        Self {
            reference,
            follower,
            engines,
            ids: Ids::default(),
            origin,
            log,
            rounds: Vec::new(),
            latest: None,
            steps: 0,
        }
    }

    /// Makes a call everywhere, and returns whether it was valid.
    pub fn step(&mut self, call: Call) -> bool {
        self.latest = Some(call.clone());
        let expected = match call {
            Call::Place => {
                self.check_explanations();
                None
            }
            Call::Allocate => None,
            _ => Some(self.reference.call(&call)),
        };
        let is_valid = !matches!(expected, Some(Err(_)));
        let before = (!is_valid).then(|| self.fingerprint());

        let result = engine::make(&mut self.engines[0], &self.ids, &call);
        let recorded = self.engines[0].take_recording();
        self.log += &recorded;
        for line in recorded.lines() {
            self.follower.apply(line).unwrap_or_else(|error| panic!("{line}: {error}"));
            assert_eq!(self.follower.take_difference(), None);
        }
        assert_eq!(result.is_ok(), is_valid, "the engine returned {result:?}");
        for engine in &mut self.engines[1..] {
            assert_eq!(engine::make(engine, &self.ids, &call), result, "on {:?}", engine.config());
        }
        if let Some(before) = before {
            assert!(
                recorded.is_empty() && self.fingerprint() == before,
                "a refused call changed something"
            );
        }
        self.check_invariants(matches!(call, Call::Allocate | Call::Place));

        match result.unwrap_or(Returned::Nothing) {
            Returned::Nothing => {}
            Returned::Agent(id) => self.ids.agents.push(id),
            Returned::Framework(id) => self.ids.frameworks.push(id),
            Returned::Lost(lost) => self.check_lost(&lost, &expected.unwrap().unwrap()),
            Returned::Offers(round) => {
                let expected = self.reference.call(&Call::Allocate).unwrap();
                self.check_offers(&round, &expected);
                self.rounds.push(Output::Offers(round));
                self.check_state();
            }
            Returned::Placements(round) => {
                self.check_placements(&round);
                self.check_explanations();
                self.rounds.push(Output::Placements(round));
                self.check_state();
            }
        }
        is_valid
    }

    fn check_invariants(&mut self, is_round: bool) {
        self.steps += 1;
        for (index, engine) in self.engines.iter().enumerate() {
            let has_turn = self.steps % if is_round { 4 } else { 80 } == index;
            if has_turn || engine.agent_count() < LARGE {
                engine.check_invariants().unwrap();
            }
        }
    }

    /// All of the state, unless the cluster is so large that saving it would take most of the time.
    fn fingerprint(&self) -> (fairshard::Status, Option<Vec<u8>>) {
        let engine = &self.engines[1];
        (engine.status(), (engine.agent_count() < LARGE).then(|| snapshot(engine)))
    }

    /// Adds an engine that has only a snapshot to go by, and must keep up with the others.
    fn restart_from_snapshot(&mut self, shards: usize) {
        let restored = Allocator::restore(&snapshot(&self.engines[1])[..], shards).unwrap();
        self.log += "# an engine is restored from a snapshot here\n";
        self.engines.push(restored);
    }

    /// Victims are finished and asked for again, until a round does nothing.
    fn come_to_rest(&mut self) {
        for _ in 0..ROUNDS_TO_REST {
            let victims = self.reference.tasks().filter(|(_, task)| task.is_victim);
            let victims: Vec<_> = victims.map(|(number, task)| (*number, task.clone())).collect();
            for (number, task) in &victims {
                self.step(Call::Finish(*number));
                let requests = &self.reference.frameworks[&task.member.0].requests;
                let again = match requests.iter().find(|ask| ask.name == task.ask.name) {
                    Some(ask) => Ask { count: ask.count + 1, ..ask.clone() },
                    None => Ask { count: 1, ..task.ask.clone() },
                };
                self.step(Call::Request(task.member.0, again));
            }
            self.step(Call::Place);
            if matches!(self.rounds.last(), Some(Output::Placements(r)) if r.placements.is_empty() && r.evictions.is_empty())
            {
                return;
            }
        }
        panic!("preemption does not come to rest");
    }

    fn check_replay(&mut self) {
        self.latest = None;
        self.follower.allocator().check_invariants().unwrap();
        let mut replay = Replay::new(fairshard::Config::default());
        let outputs = self
            .log
            .lines()
            .filter_map(|line| replay.apply(line).unwrap_or_else(|e| panic!("{line}: {e}")));
        let outputs: Vec<_> =
            outputs.filter(|o| matches!(o, Output::Offers(_) | Output::Placements(_))).collect();
        assert_eq!(outputs.len(), self.rounds.len());
        outputs
            .iter()
            .zip(&self.rounds)
            .for_each(|(replayed, live)| assert_eq!(replayed, live, "in the replay"));
        assert_eq!(replay.allocator().status(), self.engines[0].status(), "after the replay");
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let rest = self.engines[0].take_recording();
            eprintln!(
                "# {}. For `fairshard replay`:\n{}{rest}# last call: {:?}",
                self.origin, self.log, self.latest
            );
        }
    }
}

fn snapshot(engine: &Allocator) -> Vec<u8> {
    let mut bytes = Vec::new();
    engine.save(&mut bytes).unwrap();
    bytes
}
