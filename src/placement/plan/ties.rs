//! Choosing among agents that are as good as each other, so that empty racks and blocks stay whole.
//!
//! This is for a batch that starts now and names no level, on a cluster with a topology.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use super::{Job, Trial};
use crate::cluster::{Bits, EVERYTHING, GroupId, Groups, Intersection, Position};
use crate::time::RunTime;

pub(super) struct Domains<'a> {
    trial: &'a Trial<'a>,
    groups: Arc<Groups>,
    /// The depth of the narrowest level above the agents themselves.
    racks: usize,
}

/// What a search through the domains counts in each.
#[derive(Clone, Copy, PartialEq)]
enum Measure {
    /// The part of its agents that are busy.
    Busy,
    /// The number of its agents with lasting tasks.
    Lasting,
}

impl<'a> Domains<'a> {
    #[inline]
    pub fn of(trial: &'a Trial<'a>, job: &Job<'_>) -> Option<Self> {
        let racks = trial.scene.model.levels().len() - 1;
        let matter = racks > 0 && job.key.topology.is_none() && trial.index().is_some();
        matter.then(|| Self { trial, groups: trial.scene.domains(), racks })
    }

    /// Of the `agents` that are `tied`, the first in the domains most in use, from the widest level
    /// down. A rack that is not in use at all comes last.
    pub fn most_in_use(
        &self,
        agents: &Intersection<'_>,
        tied: impl Fn(Position) -> bool,
    ) -> Option<Position> {
        let (agents, mut in_empty_rack) = (agents.to_bits(), None);
        let found = self.find(EVERYTHING, &agents, Measure::Busy, &mut |rack, count| {
            if count == 0 && in_empty_rack.is_some() {
                return None;
            }
            let found = self.first_in(rack, &agents, &tied);
            in_empty_rack = in_empty_rack.or(found.filter(|_| count == 0));
            found.filter(|_| count > 0)
        });
        found.or(in_empty_rack)
    }

    /// For a batch that may stay long and cannot be evicted: the narrowest domain that has the most
    /// of such work, and one of the `agents` that `fits`. There is none for any other batch.
    pub fn with_lasting_work(
        &self,
        job: &Job<'_>,
        agents: &Intersection<'_>,
        fits: impl Fn(Position) -> bool,
    ) -> Option<Bits> {
        let is_lasting = job.key.duration == RunTime::UNKNOWN && !job.key.preemptible;
        if !(is_lasting && self.trial.scene.model.config().preemption) {
            return None;
        }
        let agents = agents.to_bits();
        let found = self.find(EVERYTHING, &agents, Measure::Lasting, &mut |rack, _| {
            self.first_in(rack, &agents, &fits)
        })?;
        let mut around = self.groups.path(found).skip(1);
        let domain = around.find(|&domain| self.count(domain, Measure::Lasting) > 0)?;
        Some(self.groups.get(domain).agents.to_bits())
    }

    fn first_in(
        &self,
        rack: GroupId,
        agents: &Bits,
        accept: impl Fn(Position) -> bool,
    ) -> Option<Position> {
        self.groups.get(rack).agents.among(agents).find(|&at| accept(at))
    }

    fn count(&self, domain: GroupId, measure: Measure) -> usize {
        let (used, touched) = (self.trial.scene.model.tasks().used_agents(), self.trial.touched());
        let used = if measure == Measure::Busy { &used.busy } else { &used.lasting };
        let words = self.groups.get(domain).agents.words().iter();
        words
            .map(|&(at, word)| (word & (used.word(at) | touched.word(at))).count_ones() as usize)
            .sum()
    }

    /// Visits the racks beneath a domain that have some of the `agents`, the most by `measure` first.
    fn find(
        &self,
        domain: GroupId,
        agents: &Bits,
        measure: Measure,
        visit: &mut impl FnMut(GroupId, usize) -> Option<Position>,
    ) -> Option<Position> {
        let ranked = self.groups.get(domain).children.iter().filter_map(|&child| {
            let group = self.groups.get(child);
            group.agents.intersects(agents).then_some(())?;
            let count = self.count(child, measure);
            let rank = if measure == Measure::Busy { (count << 24) / group.size } else { count };
            Some((rank, Reverse(group.first()), child, count))
        });
        let mut ranked = BinaryHeap::from_iter(ranked);
        std::iter::from_fn(|| ranked.pop()).find_map(|(.., child, count)| {
            match self.groups.get(child).depth < self.racks {
                true => self.find(child, agents, measure, visit),
                false => visit(child, count),
            }
        })
    }
}
