//! Gaps: the room on restricted agents that others may use meanwhile.
//!
//! An agent is *restricted* if it is booked, is held, or awaits maintenance. Classes remember their
//! failures on the other agents only. Whether a request may fit a gap is told by the few gaps that
//! no other is better than, so a long queue costs little.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::Rank;
use super::outline::{Amounts, Outlines, covers, lesser};
use crate::cluster::{Bits, ChangeMark, Position};
use crate::placement::State;
use crate::placement::classes::{ClassId, ClassKey, Classes};
use crate::time::{RunTime, Time};

/// For how long some room may be used.
#[derive(Clone, Copy, Default)]
struct Reach {
    /// A task that has a duration must end by then.
    until: Time,
    /// A task that has none may use it.
    is_endless: bool,
}

impl Reach {
    #[inline]
    fn admits(self, now: Time, duration: RunTime) -> bool {
        if duration == RunTime::UNKNOWN { self.is_endless } else { now + duration <= self.until }
    }
}

#[derive(Clone, Copy)]
struct Gap {
    amounts: Amounts,
    reach: Reach,
    /// Only preemptible tasks may use it.
    is_held: bool,
}

impl Gap {
    fn is_as_good_as(&self, other: &Self) -> bool {
        covers(&self.amounts, &other.amounts)
            && self.reach.until >= other.reach.until
            && (self.reach.is_endless || !other.reach.is_endless)
            && (other.is_held || !self.is_held)
    }

    #[inline]
    fn suits(&self, asks: &[Amounts], is_preemptible: bool) -> bool {
        (is_preemptible || !self.is_held) && asks.iter().any(|ask| covers(&self.amounts, ask))
    }
}

fn asks_of(key: &ClassKey, outlines: &Outlines) -> SmallVec<[Amounts; 1]> {
    key.demands.iter().map(|demand| outlines.ask(&demand.shape).amounts).collect()
}

#[derive(Default)]
pub(in crate::placement) struct Gaps {
    by_agent: BTreeMap<Position, SmallVec<[Gap; 2]>>,
    /// Every gap is no better than one of these. Some of them may have been filled since.
    best: Vec<Gap>,
    is_best_stale: bool,
    /// The restricted agents, and the cluster's changes, as of which the gaps are right.
    restricted: Bits,
    read: ChangeMark,
    classes: Vec<Known>,
    /// Moves on whenever the reaches of the classes must be worked out again.
    edition: u64,
}

/// What is known of one class.
#[derive(Clone, Default)]
struct Known {
    serial: u64,
    /// The least that any of its tasks asks for.
    least: Amounts,
    is_preemptible: bool,
    /// How far the gaps that suit it reach at most, as of an edition.
    reach: (u64, Reach),
}

impl Gaps {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.best.is_empty()
    }

    /// Follows the changes of the cluster, and of which agents are `restricted`.
    pub fn catch_up(&mut self, restricted: &Bits, outlines: &mut Outlines, state: State<'_>) {
        let changes = &state.cluster.changes;
        let mut changed: Vec<_> =
            match changes.since(std::mem::replace(&mut self.read, changes.mark())) {
                Some(changed) => changed.filter(|&position| restricted.get(position)).collect(),
                None => {
                    (self.by_agent, self.restricted, self.is_best_stale) =
                        (BTreeMap::new(), Bits::default(), true);
                    Vec::new()
                }
            };
        changed.extend(
            restricted.difference(&self.restricted).chain(self.restricted.difference(restricted)),
        );
        changed.sort_unstable();
        changed.dedup();
        self.restricted.clone_from(restricted);
        if !changed.is_empty() {
            outlines.catch_up(state);
        }
        for position in changed {
            self.is_best_stale |= self.by_agent.remove(&position).is_some();
            if restricted.get(position) {
                let gaps = gaps_on(position, outlines, state);
                if gaps.iter().fold(false, |is_new, gap| add_if_best(&mut self.best, gap) | is_new)
                {
                    self.edition += 1;
                }
                self.by_agent.insert(position, gaps);
            }
        }
    }

    /// Forgets the best gaps that have been filled, and what has failed in the others.
    pub fn renew(&mut self) {
        if std::mem::take(&mut self.is_best_stale) {
            self.best.clear();
            self.by_agent.values().flatten().for_each(|gap| _ = add_if_best(&mut self.best, gap));
        }
        self.edition += 1;
    }

    pub fn renew_if_filled(&mut self) {
        if self.is_best_stale {
            self.renew();
        }
    }

    #[inline]
    fn reach_of(&mut self, class: ClassId, classes: &Classes, outlines: &Outlines) -> &mut Reach {
        if self.classes.len() <= class.index() {
            self.classes.resize(class.index() + 1, Known::default());
        }
        let (known, serial) = (&mut self.classes[class.index()], classes.brief(class).serial);
        if known.serial != serial {
            let key = classes.key(class);
            let least = asks_of(key, outlines)
                .into_iter()
                .reduce(|a, b| lesser(&a, &b))
                .unwrap_or_default();
            *known = Known {
                serial,
                least,
                is_preemptible: key.preemptible,
                reach: (u64::MAX, Reach::default()),
            };
        }
        if known.reach.0 != self.edition {
            let suits = |gap: &&Gap| gap.suits(&[known.least], known.is_preemptible);
            let further = |most: Reach, gap: &Gap| Reach {
                until: most.until.max(gap.reach.until),
                is_endless: most.is_endless || gap.reach.is_endless,
            };
            known.reach =
                (self.edition, self.best.iter().filter(suits).fold(Reach::default(), further));
        }
        &mut known.reach.1
    }

    /// Whether a task of any request of the class might fit a gap. The class may be gone.
    pub fn may_suit_any_of(
        &mut self,
        class: ClassId,
        now: Time,
        classes: &Classes,
        outlines: &Outlines,
    ) -> bool {
        let brief = classes.brief(class);
        brief.serial > 0 && {
            let reach = self.reach_of(class, classes, outlines);
            reach.is_endless || reach.admits(now, brief.shortest)
        }
    }

    /// Whether a task of the class might fit a gap. It errs toward yes.
    #[inline]
    pub fn may_suit(
        &mut self,
        (class, duration): (ClassId, RunTime),
        now: Time,
        classes: &Classes,
        outlines: &Outlines,
    ) -> bool {
        !self.is_empty() && self.reach_of(class, classes, outlines).admits(now, duration)
    }

    /// The restricted agents on which a task of the class might fit.
    pub fn agents_for(
        &self,
        key: &ClassKey,
        duration: RunTime,
        now: Time,
        outlines: &Outlines,
    ) -> Bits {
        let asks = asks_of(key, outlines);
        let suits =
            |gap: &Gap| gap.reach.admits(now, duration) && gap.suits(&asks, key.preemptible);
        self.by_agent
            .iter()
            .rev()
            .filter(|(_, gaps)| gaps.iter().any(suits))
            .map(|(&position, _)| position)
            .collect()
    }

    /// Notes that a batch has not fitted, so that no longer one of its class is tried in this round.
    pub fn note_failure(
        &mut self,
        (class, duration): (ClassId, RunTime),
        now: Time,
        classes: &Classes,
        outlines: &Outlines,
    ) {
        self.renew_if_filled();
        let reach = self.reach_of(class, classes, outlines);
        match duration {
            RunTime::UNKNOWN => reach.is_endless = false,
            _ => reach.until = reach.until.min(Time((now + duration).0 - 1)),
        }
    }
}

/// Returns whether the gap is better than each of the `best` in some way.
fn add_if_best(best: &mut Vec<Gap>, gap: &Gap) -> bool {
    let is_new = !best.iter().any(|other| other.is_as_good_as(gap));
    if is_new {
        best.retain(|other| !gap.is_as_good_as(other));
        best.push(*gap);
    }
    is_new
}

fn gaps_on(position: Position, outlines: &mut Outlines, state: State<'_>) -> SmallVec<[Gap; 2]> {
    let (State { placer, cluster, .. }, mut gaps) = (state, SmallVec::new());
    let is_held = placer.bookings.held.get(position);
    if is_held && (!placer.lends_held_agents() || placer.bookings.unlent.get(position)) {
        return gaps;
    }
    let closes = cluster.maintenance_at(position).filter(|_| cluster.masks.closing.get(position));
    let closes = closes.map_or(Time::NEVER, |span| span.start);
    let outline = outlines.of(position, Rank::LAST, state);
    let mut amounts = outline.steps[0].1;
    for (time, later) in outline.from(cluster.now()) {
        if !covers(later, &amounts) {
            let reach = Reach { until: closes.min(*time), is_endless: false };
            gaps.push(Gap { amounts, reach, is_held });
            amounts = lesser(&amounts, later);
        }
    }
    gaps.push(Gap { amounts, reach: Reach { until: closes, is_endless: true }, is_held });
    gaps
}
