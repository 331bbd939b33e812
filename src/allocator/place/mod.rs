//! A placement round: one task, or one gang, at a time for the first member in order that can take
//! one. It runs in the coordinator, since each choice depends on the last.
//!
//! A round first serves the requests that room was kept for, then makes one pass for requests that
//! are owed some of what they ask for, then one for all, and last names victims.
//!
//! For H-DRF, a member counts as able to place until it is *set aside*, which happens when its turn
//! comes and none of its requests fits or can take the hold. So that a request which cannot fit does
//! not shrink the share of the roles above it, each pass starts, and starts again when the hold is
//! taken, by setting members aside from the front of each nested role until one can act. A name is
//! saturated when it is asked for and no agent that is open, and not kept, has the smallest such ask.

mod ahead;
mod ask;
mod audit;
mod batch;
mod budget;
mod hold;
mod preempt;
mod requests;
mod roster;
mod search;
mod spread;
mod tasks;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub(super) use self::ask::Ask;
pub(super) use self::budget::Budget;
pub(super) use self::preempt::Claim;
use self::requests::Asks;
pub(super) use self::requests::Demand;
pub(super) use self::roster::Roster;
use self::search::Finder;
use self::spread::Partition;
use self::tasks::Task;
use super::Allocator;
use super::turn::Pass;
use crate::api::Event;
use crate::cluster::{AmountIndex, Bits, FreeIndex, Intersection, Narrowing, Position};
use crate::fairness::{Hierarchy, Seed, View};
use crate::id::{NodeId, RequestId, Slab, TaskId};
use crate::resources::{Amount, Name};
use crate::{Limits, Placement, PlacementRound};

#[derive(Default)]
pub(super) struct Placer {
    pub requests: Slab<RequestId, Demand>,
    pub tasks: Slab<TaskId, Task>,
    pub ages: u64,
    pub hold: Option<RequestId>,
    pub held: Bits,
    pub claims: BTreeMap<RequestId, Claim>,
    /// Victims that are not finished yet.
    pub doomed: BTreeSet<TaskId>,
    asks: Asks,
    room: FreeIndex,
    partitions: HashMap<Vec<String>, Arc<Partition>>,
    hierarchy: Hierarchy,
    /// Moves on whenever something happens that could let in a request that did not fit.
    epoch: u64,
    passes: u64,
    /// The calls and the epoch as of the last round that had nothing to do.
    at_rest: Option<(u64, u64)>,
}

impl Placer {
    #[inline]
    pub fn loosen(&mut self) {
        self.epoch += 1;
    }

    /// Follows an agent's coming, going or change, with its number of tasks before and after.
    pub fn note_agent(&mut self, position: Position, before: Option<usize>, after: Option<usize>) {
        self.room.move_load(position, before, after);
        self.partitions.clear();
        self.loosen();
    }

    pub fn forget_positions(&mut self) {
        (self.room, self.held) = Default::default();
    }
}

/// A round in progress.
struct Run {
    placements: Vec<Placement>,
    /// Open agents that are not kept.
    usable: Bits,
    excess: Vec<Amount>,
    /// For each name that is asked for, an agent with the smallest such ask free.
    witnesses: Vec<(Name, Option<Position>)>,
    set_aside: Vec<NodeId>,
    searched: Vec<RequestId>,
    /// Where the latest batch went, if it was one task.
    latest: Option<Position>,
}

/// What a member's turn comes to.
#[derive(PartialEq)]
enum Act {
    Placed,
    Held,
}

impl Allocator {
    /// Runs a round of placements: starts tasks for waiting [requests](Self::request), in order,
    /// until none fits.
    pub fn place(&mut self) -> PlacementRound {
        self.write(|_| Event::Place {});
        self.counters.rounds += 1;
        let mut round =
            PlacementRound { number: self.counters.rounds, ..PlacementRound::default() };
        self.yield_hold();
        let may_hold_by_now = self.config.hold_after.is_some() && self.placer.hold.is_none();
        let is_at_rest =
            self.placer.at_rest == Some((self.calls, self.placer.epoch)) && !may_hold_by_now;
        if self.placer.asks.requests == 0 || is_at_rest {
            return round;
        }
        self.placer.room.sync(&mut self.fleet, self.placer.asks.smallest());
        let mut run = Run {
            placements: Vec::new(),
            usable: Bits::default(),
            excess: self.excess(),
            witnesses: Vec::new(),
            set_aside: Vec::new(),
            searched: Vec::new(),
            latest: None,
        };
        self.redeem_claims(&mut run);
        if let Some(holder) = self.placer.hold {
            run.usable = self.usable_agents(Some(holder));
            let lend = self.may_borrow(&self.placer.requests[holder]);
            if self.place_batch(holder, lend, &mut run) {
                self.drop_hold();
            }
            self.renew_hold(&run.excess);
        }
        if self.fairness.quotas.is_anything_owed() {
            self.run_pass(Pass::Guarantees, &mut run);
        }
        self.run_pass(Pass::Rest, &mut run);
        self.settle_room();
        if self.config.preemption {
            round.preemptions = self.preempt(&run.excess);
        }
        run.placements.shrink_to(4 * run.placements.len());
        round.placements = run.placements;
        let is_idle = round.placements.is_empty() && round.preemptions.is_empty();
        self.placer.at_rest = is_idle.then_some((self.calls, self.placer.epoch));
        tracing::debug!(
            round = round.number,
            placements = round.placements.len(),
            "placement round"
        );
        round
    }

    /// The agents that are kept for some request, on which nothing is offered.
    pub(super) fn kept_agents(&mut self) -> Bits {
        if self.placer.hold.is_some() {
            self.renew_hold(&self.excess());
        }
        let mut kept = self.claimed_agents(None);
        kept.insert_all(&self.placer.held);
        kept
    }

    /// The open agents that are not kept for a request other than `id`.
    fn usable_agents(&self, id: Option<RequestId>) -> Bits {
        let mut usable = self.masks.open.clone();
        usable.remove_all(&self.claimed_agents(id));
        if id.is_none() || id != self.placer.hold {
            usable.remove_all(&self.placer.held);
        }
        usable
    }

    fn run_pass(&mut self, pass: Pass, run: &mut Run) {
        self.placer.passes += 1;
        self.forget_searches(run);
        let mut is_open = self.start_pass(pass, run);
        let seed = Seed::new(self.config.seed, self.counters.rounds);
        while is_open && !self.is_at_capacity(run, 1) {
            let seed = seed.with(run.placements.len() as u64);
            let first = self.placer.hierarchy.first(&self.fairness.tree, &mut self.draws, seed);
            let Some(member) = first else { break };
            let asked = self.placer.asks.requests;
            let act = self.take_turn(member, pass, run);
            match act {
                Some(Act::Held) => is_open = self.start_pass(pass, run),
                Some(Act::Placed) if self.saturates(run, asked != self.placer.asks.requests) => {
                    is_open = self.restart_hierarchy(run);
                }
                _ => {
                    if act.is_none() {
                        self.set_aside(member, run);
                    }
                    self.fairness.tree.relist(member, View::Placement);
                    self.prefetch_members(member);
                    self.placer.hierarchy.update(&self.fairness.tree, member);
                }
            }
        }
        std::mem::take(&mut run.set_aside).into_iter().for_each(|member| self.enlist(member));
        self.forget_searches(run);
    }

    fn forget_searches(&mut self, run: &mut Run) {
        for id in run.searched.drain(..) {
            if self.placer.requests.get(id).is_some() {
                self.placer.requests[id].search = None;
            }
        }
    }

    fn is_at_capacity(&self, run: &Run, tasks: u64) -> bool {
        let room = (Limits::PLACEMENTS - run.placements.len())
            .min(Limits::TASKS - self.placer.tasks.len());
        tasks > room as u64
    }

    /// Returns whether anyone may be able to act.
    fn start_pass(&mut self, pass: Pass, run: &mut Run) -> bool {
        self.settle_room();
        run.usable = self.usable_agents(None);
        self.forget_searches(run);
        run.witnesses =
            self.placer.asks.smallest().map(|(name, _)| (name.clone(), Some(0))).collect();
        self.saturates(run, true);
        if self.is_blocked(run) {
            return false;
        }
        self.fairness.tree.refresh(View::Placement);
        for (branch, _) in
            self.fairness.tree.waiting_branches().into_iter().filter(|branch| branch.1)
        {
            while let Some(member) = self.fairness.tree.first_waiting(branch) {
                if self.can_act(member, pass, run) {
                    break;
                }
                self.set_aside(member, run);
            }
        }
        self.restart_hierarchy(run)
    }

    /// Whether it is plain that nothing more can happen.
    fn is_blocked(&self, run: &Run) -> bool {
        let asks = &self.placer.asks;
        let stops_all =
            run.witnesses.iter().any(|(name, at)| at.is_none() && asks.is_asked_by_all(name));
        (stops_all || run.usable.is_empty())
            && (self.config.hold_after.is_none() || self.placer.hold.is_some())
    }

    fn restart_hierarchy(&mut self, run: &Run) -> bool {
        self.fairness.tree.refresh(View::Placement);
        let saturated = run.witnesses.iter().filter(|witness| witness.1.is_none());
        let dimensions = saturated.filter_map(|(name, _)| self.fairness.dimensions.get(name));
        self.placer.hierarchy.start(&self.fairness.tree, dimensions);
        !self.is_blocked(run)
    }

    /// Brings the witnesses up to date, and returns whether the saturated names have changed.
    fn saturates(&self, run: &mut Run, asks_changed: bool) -> bool {
        let mut changed = false;
        let only = run.latest.filter(|_| !asks_changed);
        if only.is_some() && run.witnesses.iter().all(|witness| witness.1 != only) {
            return false;
        }
        run.witnesses.retain_mut(|(name, witness)| {
            if only.is_some() && only != *witness {
                return true;
            }
            let Some(least) = self.placer.asks.smallest_of(name) else {
                changed |= witness.is_none();
                return false;
            };
            if let Some(start) = *witness {
                let gauge = self.placer.room.gauge(name);
                let has_it = |at| {
                    (Amount::from(gauge.amount(at)) >= least.min(u64::MAX.into())).then_some(at)
                };
                let row = gauge.row(AmountIndex::step(least));
                *witness = row.and_then(|row| {
                    Intersection::new(&run.usable).find_through(
                        Narrowing::within(&[row]),
                        start,
                        has_it,
                    )
                });
                changed |= witness.is_none();
            }
            true
        });
        changed
    }

    fn set_aside(&mut self, member: NodeId, run: &mut Run) {
        self.fairness.tree.suspend(member, View::Placement);
        run.set_aside.push(member);
    }

    /// The member's oldest request that takes part in `pass` and has not had its turn.
    #[inline(always)]
    fn next_request(
        &mut self,
        member: NodeId,
        pass: Pass,
        run: &Run,
    ) -> Option<(RequestId, Budget)> {
        let details = &self.members.details[member];
        let from = if details.tried.0 == self.placer.passes { details.tried.1 } else { 0 };
        let takes_part = |id: RequestId| {
            let demand = &self.placer.requests[id];
            let budget = self.budget(demand, self.may_borrow(demand), &run.excess);
            (pass == Pass::Rest || budget.is_owed()).then_some((id, budget))
        };
        let is_next = |d: &Demand| (d.member, d.age) == (member, from) && d.wanted() > 0;
        if self.placer.requests.get(details.latest).is_some_and(is_next)
            && let Some(found) = takes_part(details.latest)
        {
            return Some(found);
        }
        let (id, budget) = details.waiting.range(from..).find_map(|(_, &id)| takes_part(id))?;
        let details = &mut self.members.details[member];
        (details.tried, details.latest) = ((self.placer.passes, self.placer.requests[id].age), id);
        Some((id, budget))
    }

    fn pass_over(&mut self, member: NodeId, id: RequestId) {
        self.members.details[member].tried.1 += 1;
        self.placer.requests[id].failed_at = self.placer.epoch + 1;
    }

    /// Whether the request is worth a search.
    fn may_fit(&self, demand: &Demand, budget: &Budget) -> bool {
        demand.failed_at != self.placer.epoch + 1 && !budget.forbids(demand.batch())
    }

    fn can_act(&mut self, member: NodeId, pass: Pass, run: &Run) -> bool {
        while let Some((id, budget)) = self.next_request(member, pass, run) {
            let demand = &self.placer.requests[id];
            let finder = self
                .may_fit(demand, &budget)
                .then(|| Finder::new(self, demand, &run.usable, &budget));
            let fits = |f: Finder<'_>| {
                f.any().is_some() && (!demand.spec.gang || f.has_room_for(demand.batch()))
            };
            if finder.flatten().is_some_and(fits) || self.may_hold(demand, &budget) {
                return true;
            }
            self.pass_over(member, id);
        }
        false
    }

    fn take_turn(&mut self, member: NodeId, pass: Pass, run: &mut Run) -> Option<Act> {
        while let Some((id, budget)) = self.next_request(member, pass, run) {
            let demand = &self.placer.requests[id];
            if self.is_at_capacity(run, demand.batch()) {
                self.members.details[member].tried.1 += 1;
                continue;
            }
            if self.may_fit(demand, &budget) && self.place_batch(id, self.may_borrow(demand), run) {
                return Some(Act::Placed);
            }
            self.pass_over(member, id);
            if self.may_hold(&self.placer.requests[id], &budget) {
                self.take_hold(id);
                return Some(Act::Held);
            }
        }
        None
    }
}
