//! Choosing an agent for one task.
//!
//! `pack` ranks the agents that fit by, least first:
//!
//! 1. how many of the agent's device names (scalars and sets in its total, other than `cpus`, `mem`
//!    and `disk`) the task does not ask for;
//! 2. the greatest, over the names asked for, of `step(free) - step(asked)`;
//! 3. the sum of those differences;
//! 4. the order of adding.
//!
//! `step` is a logarithm in eighths of a doubling, and `free` is what any role's tasks could take.
//! So a task goes to the smallest hole that is shaped like it, which strands the least.

use smallvec::SmallVec;

use super::budget::Budget;
use super::requests::Demand;
use super::spread::{Groups, Progress};
use crate::cluster::{AmountIndex, Bits, Intersection, Narrowing, Position, ResourceVector};
use crate::resources::Role;
use crate::{Allocator, Resources, Strategy};

/// How far a request's searches have come. Within a pass, agents only fill up and allowances only
/// shrink, so what was passed over need not be looked at again.
#[derive(Default)]
pub(in crate::allocator) struct Search {
    /// That of the ask itself, which is what most tasks get.
    pub(super) vector: ResourceVector,
    pub(super) progress: Progress,
    pub(super) groups: Option<Box<Groups>>,
}

pub(super) type Found = (Position, Resources);

/// One search for one task.
pub(super) struct Finder<'a> {
    pub allocator: &'a Allocator,
    pub demand: &'a Demand,
    role: &'a Role,
    budget: &'a Budget,
    /// For each name: its gauge, the amount asked for, and the step of that.
    needs: SmallVec<[(&'a AmountIndex, u64, usize); 4]>,
    /// The agents that may have room.
    pub sieve: Intersection<'a>,
}

impl<'a> Finder<'a> {
    /// `None` if no agent can have room.
    #[inline(always)]
    pub fn new(
        allocator: &'a Allocator,
        demand: &'a Demand,
        usable: &'a Bits,
        budget: &'a Budget,
    ) -> Option<Self> {
        let role = &allocator.members.recipients[demand.member].role;
        let mut finder = Self {
            allocator,
            demand,
            role,
            budget,
            needs: SmallVec::new(),
            sieve: Intersection::new(usable),
        };
        for (name, need) in &demand.ask.needs {
            let (gauge, step) = (allocator.placer.room.gauge(name), AmountIndex::step(*need));
            finder.sieve.require(gauge.row(step)?);
            finder.needs.push((gauge, u64::try_from(*need).unwrap_or(u64::MAX), step));
        }
        demand
            .gate
            .into_iter()
            .for_each(|gate| finder.sieve.require(allocator.masks.gates.get(gate).1));
        Some(finder)
    }

    #[inline]
    fn has_room(&self, position: Position) -> bool {
        self.needs.iter().all(|(gauge, need, _)| gauge.amount(position) >= *need)
    }

    /// The exact check of an agent that has passed the sieve.
    #[inline]
    pub fn try_agent(&self, position: Position) -> Option<Found> {
        let (Allocator { fleet, agents, .. }, demand) = (self.allocator, self.demand);
        let is_capped = |_| demand.allowed_on(&agents[fleet.agents()[position]]) == 0;
        if !self.has_room(position) || demand.spec.max_per_agent.is_some_and(is_capped) {
            return None;
        }
        let is_plain = || self.needs.iter().all(|(gauge, ..)| gauge.is_plain(position));
        let taken = match demand.ask.scalars() {
            Some(scalars) if is_plain() => scalars.clone(),
            // A ledger that lags gives the same answer, since the gauges have shown enough.
            _ => demand.ask.take(&fleet.ledger(position).free(), self.role)?,
        };
        (self.budget.excess(&taken) == 0).then_some((position, taken))
    }

    /// Whether there is room for `tasks` at once, quota aside. For several, the room must be settled.
    pub fn has_room_for(&self, tasks: u64) -> bool {
        let mut room = 0u64;
        let enough = self.sieve.find_map(0, |position| {
            let ledger = self.has_room(position).then(|| self.allocator.fleet.ledger(position))?;
            let here = self.demand.ask.capacity(&ledger.free(), self.role);
            room = room.saturating_add(
                here.min(self.demand.allowed_on(&self.allocator.agents[ledger.agent])),
            );
            (room >= tasks).then_some(())
        });
        enough.is_some()
    }

    pub fn any(&self) -> Option<Found> {
        self.sieve.find_map(0, |position| self.try_agent(position))
    }

    pub fn find(&self, search: &mut Search) -> Option<Found> {
        if let Some(groups) = &mut search.groups {
            return self.balanced(groups);
        }
        match self.demand.strategy() {
            Strategy::Pack => self.pack(None),
            Strategy::Spread => self.spread(&mut search.progress),
            Strategy::FirstFit => {
                let found =
                    self.sieve.find_map(search.progress.position, |at| self.try_agent(at))?;
                search.progress.position = found.0;
                Some(found)
            }
        }
    }

    pub fn pack(&self, within: Option<&Bits>) -> Option<Found> {
        let classes = &self.allocator.masks.devices;
        if classes.len() == 1 {
            return self.fullest(within);
        }
        let unneeded =
            |names: &[_]| names.iter().filter(|name| self.demand.ask.need(name).is_none()).count();
        let mut classes: SmallVec<[_; 8]> =
            classes.iter().map(|(_, names, bits)| (unneeded(names), bits)).collect();
        classes.sort_unstable_by_key(|class| class.0);
        classes.chunk_by(|a, b| a.0 == b.0).find_map(|tier| match (tier, within) {
            ([(_, only)], None) => self.fullest(Some(only)),
            _ => {
                let mut union = Bits::default();
                tier.iter().for_each(|class| union.insert_all(class.1));
                within.into_iter().for_each(|within| union.retain_all(within));
                self.fullest(Some(&union))
            }
        })
    }

    /// The index alone nearly always names the right agent, and only that one is checked exactly.
    fn fullest(&self, within: Option<&Bits>) -> Option<Found> {
        let likely = self.fullest_where(within, |position| self.has_room(position))?;
        let exact = || self.fullest_where(within, |position| self.try_agent(position).is_some());
        self.try_agent(likely).or_else(|| self.try_agent(exact()?))
    }

    /// Each better agent tightens the narrowing, so few agents are looked at one by one.
    #[inline]
    fn fullest_where(
        &self,
        also: Option<&Bits>,
        fits: impl Fn(Position) -> bool,
    ) -> Option<Position> {
        let needs = &self.needs[..];
        let step_at =
            |gauge: &AmountIndex, position| AmountIndex::step(gauge.amount(position).into());
        let (mut emptier, mut as_empty) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 4]>::new());
        let (mut best, mut best_slack) = (None, (usize::MAX, 0));
        while best_slack != (0, 0) {
            let narrowing =
                Narrowing { all_of: also.as_slice(), none_of: &emptier, not_all_of: &as_empty };
            let better =
                self.sieve.find_through(narrowing, best.map_or(0, |best| best + 1), |position| {
                    let slacks =
                        needs.iter().map(|(gauge, _, step)| step_at(gauge, position) - step);
                    let slack =
                        slacks.fold((0, 0), |(most, sum), slack| (slack.max(most), sum + slack));
                    (slack < best_slack && fits(position)).then_some((position, slack))
                });
            let Some((position, slack)) = better else { break };
            (best, best_slack) = (Some(position), slack);
            emptier.clear();
            as_empty.clear();
            for (gauge, _, step) in needs {
                gauge.row(step + slack.0 + 1).into_iter().for_each(|row| emptier.push(row));
                gauge.row(step_at(gauge, position)).into_iter().for_each(|row| as_empty.push(row));
            }
        }
        best
    }
}
