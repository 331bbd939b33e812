//! A placement round: whose turn it is, and what that turn comes to.
//!
//! A round serves the repairs, goes down the line of bookings, and then makes one pass over the queues for
//! requests that are owed and one for all. Lastly it books the longest wait. If that has changed anything
//! while bookings are possible, it does so again, so that it leaves nothing undone. With a long queue it
//! returns as soon as it has something to tell, and the next round is due at once.
//!
//! | file | job |
//! |---|---|
//! | `repairs` | serves the gangs that have lost tasks, before all else |
//! | `ranks`, `line`, `reviews` | puts the line in order, and starts, moves or ends each booking |
//! | `pass`, `priorities`, `saturation` | says which member's turn it is |
//! | `turn`, `cursor`, `options` | tries that member's requests in order, as far as they might do anything |
//! | `join` | lets one that cannot start behind the line try from its own place |
//! | `seniors` | gives the request that has waited longest a booking, where others have all the places |
//! | `choose` | asks the floors below for a proposal, and makes steps of it |
//! | `failures`, `families`, `gains` | remembers the classes that have no room, until some agent gains enough |
//! | `preview` | says in which order a round with room would serve what waits |
//! | `deadline` | says when the clock alone will next give a round something to do |

mod choose;
mod cursor;
mod deadline;
mod failures;
mod families;
mod gains;
mod join;
mod line;
mod options;
mod pass;
mod preview;
mod priorities;
mod ranks;
mod repairs;
mod reviews;
mod saturation;
mod seniors;
mod turn;

use std::cell::Cell;

pub use self::choose::{eviction, eviction_on_other_model, may_start_in_place};
pub use self::deadline::{next_change, next_deadline};
use self::failures::Failures;
use self::line::Yield;
use self::pass::Order;
pub use self::preview::order_of_service;
use self::reviews::Reviews;
use super::apply::{Outcome, Step, Writer};
use super::bookings::{Corrections, Scene};
use super::evict::{self, VictimCache};
use super::plan::{Caches, Context, Lull};
use crate::PlacementRound;
use crate::fairness::{Pass, View};
use crate::id::NodeId;
use crate::time::Time;

/// Each step can enable others, but few chains are longer than three. Past this many, a round leaves
/// the rest to the next.
const MOST_REPEATS: usize = 64;

/// Going over more waiting requests than this takes milliseconds, and a second time mostly finds little. So a
/// round that has something to tell the caller leaves that to the next, which is then due at once.
/// The fuzzer's queues are short, and it must see both kinds of round.
const LONG_QUEUE: usize = if cfg!(fuzzing) { 8 } else { 4096 };

/// What rounds remember. It only saves work, so it is neither stored nor cloned.
#[derive(Default)]
pub struct Memory {
    failures: Failures,
    reviews: Reviews,
    caches: Caches,
    victims: VictimCache,
    order: Order,
    /// The time of the last round that ran.
    time: Time,
    idle: Option<Idle>,
}

/// The last round had nothing to do. Nor has any other before `until`, at the same revision of the caller's
/// and version of the bookings.
struct Idle {
    as_of: (u64, u64),
    until: Time,
}

/// A round in progress: the state, and what has been decided.
struct Round<'a> {
    writer: Writer<'a>,
    outcome: &'a mut Outcome,
    corrections: Corrections,
    caches: &'a Caches,
    victims: &'a mut VictimCache,
    /// How many steps it has taken.
    steps: u64,
    /// The members that steps have changed, from when a turn joins the line until the pass has followed that.
    changed: Option<Vec<NodeId>>,
    /// Whether a batch has had to wait because a round can start only so many tasks.
    has_run_out: Cell<bool>,
    /// Whether it is going over a [long queue](LONG_QUEUE) for the first time.
    is_in_a_hurry: bool,
}

impl Round<'_> {
    #[inline]
    fn scene(&self) -> Scene<'_> {
        self.writer.scene()
    }

    #[inline]
    fn context(&self) -> Context<'_> {
        Context {
            scene: self.scene(),
            corrections: &self.corrections,
            caches: Some(self.caches),
            way: None,
        }
    }

    #[inline(always)]
    fn apply(&mut self, step: Step) {
        self.steps += 1;
        if self.victims.is_in_use() {
            let is_eviction = matches!(step, Step::Evict { .. });
            self.victims.follow(step.members(self.writer.scene()), is_eviction);
        }
        self.corrections.timelines.follow(|| step.members(self.writer.scene()));
        if let Some(changed) = &mut self.changed {
            changed.extend(step.members(self.writer.scene()));
        }
        let changes_corrections = matches!(&step, Step::Evict { victims, .. }
            if victims.iter().any(|victim| Corrections::rest_on(victim.0, self.scene())));
        let placed = self.outcome.round.placements.len();
        self.writer.apply(step, self.outcome);
        let started = || self.outcome.round.placements[placed..].iter().map(|one| one.task);
        self.corrections.timelines.follow_starts(started);
        if changes_corrections {
            self.corrections.renew(self.writer.scene());
        }
    }

    #[inline]
    fn has_capacity_for(&self, tasks: u64) -> bool {
        let has_capacity = self.writer.has_capacity_for(tasks, self.outcome);
        self.has_run_out.update(|before| before | !has_capacity);
        has_capacity
    }

    /// Whether it has started or evicted anything.
    fn has_acted(&self) -> bool {
        let PlacementRound { placements, evictions, .. } = &self.outcome.round;
        !(placements.is_empty() && evictions.is_empty())
    }

    /// Brings the index up to date, and lets the classes try again where room has been gained.
    fn catch_up(&mut self, failures: &mut Failures) {
        let (model, _, world) = self.writer.parts();
        let gained =
            world.cluster.refresh_index(&model.classes().asked(world.cluster, model.config()));
        self.caches.outlines().follow_names(self.scene());
        failures.retire(&gained, self.context());
    }
}

/// Goes over the line and the queues until nothing changes. Returns `false` if it has stopped before that.
fn serve(
    round: &mut Round<'_>,
    order: &mut Order,
    reviews: &mut Reviews,
    failures: &mut Failures,
) -> bool {
    let is_queue_long = round.is_in_a_hurry;
    for repeat in 0..MOST_REPEATS {
        let Scene { model, fairness, .. } = round.scene();
        // A role whose victims have yet to stop is owed what they hold of its guarantee.
        let is_anything_owed = fairness.quotas.is_anything_owed()
            || (fairness.quotas.are_set() && model.tasks().is_any_stopping());
        let (allows_bookings, is_first) = (model.allows_bookings(), repeat == 0);
        let yields = Yield { to_owed: is_first && is_anything_owed, to_priority: is_first };
        let at_first = round.steps;
        repairs::run(round, failures);
        let mut is_settled = line::review(round, reviews, failures, yields);
        let before = round.steps;
        if is_anything_owed {
            pass::run(round, Pass::Guarantees, order, reviews, failures);
            if !is_settled || round.steps != before {
                is_settled =
                    line::review(round, reviews, failures, Yield { to_owed: false, ..yields });
            }
        }
        pass::run(round, Pass::Everyone, order, reviews, failures);
        seniors::run(round, failures);
        let has_repairs = round.scene().model.repairs().next().is_some();
        let is_unchanged = round.steps == if has_repairs { at_first } else { before };
        if !allows_bookings || (is_settled && is_unchanged && !reviews.search_again(round.steps)) {
            return true;
        }
        if is_queue_long {
            // This starts the bookings that have let others go first, which they would do again in every round.
            line::review(round, reviews, failures, Yield::TO_NOBODY);
            if round.has_acted() {
                line::correct_times(round, reviews, failures);
                break;
            }
            round.is_in_a_hurry = false;
        }
    }
    false
}

/// Runs a round that has begun. `revision` must move on whenever anything but the clock has changed.
pub fn run(mut writer: Writer<'_>, memory: &mut Memory, revision: u64, outcome: &mut Outcome) {
    let Scene { model, bookings, .. } = writer.scene();
    let (now, version) = (writer.scene().now(), bookings.version());
    let is_idle =
        |idle: &Idle| idle.as_of == (revision, version) && (now < idle.until || now == memory.time);
    if model.classes().is_empty() || memory.idle.as_ref().is_some_and(is_idle) {
        return;
    }
    writer.prepare();
    let (_, bookings, world) = writer.parts();
    if std::mem::replace(&mut memory.time, now) != now {
        bookings.follow_clock(world.cluster);
    }
    let Memory { failures, reviews, caches, victims, order, .. } = memory;
    caches.lull = Lull::default();
    let (corrections, has_run_out) = (Corrections::now(writer.scene()), Cell::default());
    let is_in_a_hurry = writer.scene().model.queued() > LONG_QUEUE;
    let mut round = Round {
        writer,
        outcome,
        corrections,
        caches,
        victims,
        steps: 0,
        changed: None,
        has_run_out,
        is_in_a_hurry,
    };
    round.catch_up(failures);
    order.begin_round();
    reviews.begin_round();
    let is_over = serve(&mut round, order, reviews, failures);
    if evict::has_newcomers(round.scene()) {
        round.writer.parts().2.fairness.tree.refresh(View::Placement);
    }
    if round.has_acted()
        && (!is_over || round.has_run_out.get() || options::may_name_newcomers(round.scene()))
    {
        round.apply(Step::CutShort);
    }
    memory.idle = (round.steps == 0).then(|| Idle {
        as_of: (revision, round.scene().bookings.version()),
        until: round.caches.lull.end(round.scene()).min(deadline::next_event(round.scene())),
    });
    round.victims.end_round();
    failures.weed();
    round.writer.end_round();
}
