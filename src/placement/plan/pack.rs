//! The `pack` strategy. It ranks the agents that fit by, least first:
//!
//! 1. for a part of a device, whether it would open one that is not shared yet;
//! 2. how many of the agent's device names (scalars and sets in its total, other than `cpus`, `mem`,
//!    `disk` and huge pages) the task does not ask for;
//! 3. for lasting work, whether it is outside the [domain](super::ties) that has the most of that;
//! 4. its *slack*: the greatest, over the names asked for, of `step(free) - step(asked)`, and then
//!    the sum of those differences;
//! 5. how little its [domains](super::ties) are in use;
//! 6. the order of adding.
//!
//! `step` is a logarithm in eighths of a doubling, and `free` is what any role's tasks could take.
//! So a task goes to the smallest hole that is shaped like it, which strands the least.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::finder::{Choice, Finder};
use super::ties::Domains;
use crate::cluster::{Bits, ChangeMark, Intersection, Narrowing, Position, saturate, step};
use crate::resources::Name;
use crate::short_list::ShortList;

/// From so many agents that rank no better than the best, a search learns to skip others like them.
const RULED_OUT: usize = 10;

type Slack = (usize, usize);

/// What the search for a request's last task found. It holds until anyone else gets a task.
#[derive(Clone)]
pub(super) struct PackCursor {
    valid_at: ChangeMark,
    chosen: Position,
    unneeded_devices: usize,
    ranks: Ranks,
}

/// What is known of the agents with one number of unneeded devices. An agent is chosen until it is full,
/// so the ranks of the others stay as they are.
#[derive(Clone, Default)]
struct Ranks {
    /// No agent ranks before this that the index speaks for.
    bound: Option<(Slack, Position)>,
    /// The other agents that had room, once they have been ranked.
    unindexed: Option<BinaryHeap<Reverse<(Slack, Position)>>>,
}

fn slack_of(steps: impl Iterator<Item = usize>) -> Slack {
    steps.fold((0, 0), |(most, sum), slack| (slack.max(most), sum + slack))
}

impl Finder<'_> {
    pub(super) fn pack(
        &self,
        agents: &Intersection<'_>,
        cursor: &mut Option<PackCursor>,
    ) -> Option<Choice> {
        let valid_at = self.trial.mark().after(1);
        cursor.take_if(|last| last.valid_at != self.trial.mark());
        if let Some(found) =
            self.demand.shape.part_of_device.and_then(|at| self.in_hole(agents, at))
        {
            *cursor = None;
            return Some(found);
        }
        // The agent that was the fullest is fuller still.
        if let Some(last) = cursor.as_mut().filter(|last| agents.contains(last.chosen))
            && let Some(found) = self.try_agent(last.chosen)
        {
            last.valid_at = valid_at;
            return Some(found);
        }
        let mut last = cursor.take();
        let fewest_unneeded = last.as_ref().map_or(0, |last| last.unneeded_devices);
        let mut search = |unneeded_devices: usize, agents: &Intersection<'_>| {
            let same = last.take().filter(|last| last.unneeded_devices == unneeded_devices);
            let mut ranks = same.map(|last| last.ranks).unwrap_or_default();
            let domains = Domains::of(self.trial, self.job);
            let fits = |position| self.fits(position);
            let found = match domains
                .as_ref()
                .and_then(|d| d.with_lasting_work(self.job, agents, fits))
            {
                Some(domain) => {
                    ranks = Ranks::default();
                    self.fullest(&agents.with(&domain), &mut Ranks::default(), domains, |_| true)?
                }
                None => self.fullest(agents, &mut ranks, domains, |_| true)?,
            };
            *cursor = Some(PackCursor { valid_at, chosen: found.0, unneeded_devices, ranks });
            Some(found)
        };
        let kinds = &self.trial.scene.cluster.masks.devices;
        if kinds.len() == 1 {
            return search(0, agents);
        }
        let is_unneeded = |name: &&Name| self.demand.shape.need(name).is_none();
        let unneeded = |names: &[Name]| names.iter().filter(is_unneeded).count();
        let mut kinds: SmallVec<[_; 8]> =
            kinds.iter().map(|(_, names, bits)| (unneeded(names), bits)).collect();
        kinds.retain(|kind| kind.0 >= fewest_unneeded);
        kinds.sort_unstable_by_key(|kind| kind.0);
        kinds.chunk_by(|a, b| a.0 == b.0).find_map(|tier| match tier {
            [(unneeded, only)] => search(*unneeded, &agents.with(only)),
            _ => {
                let mut union = Bits::default();
                tier.iter().for_each(|kind| union.insert_all(kind.1));
                search(tier[0].0, &agents.with(&union))
            }
        })
    }

    /// The fullest agent with a shared device that has room for the need at `index`.
    #[inline(never)]
    fn in_hole(&self, agents: &Intersection<'_>, index: usize) -> Option<Choice> {
        let has_hole = |at| self.demand.shape.fits_in_hole(&self.trial.room(at), self.role());
        let Some(need) = self.needs.get(index) else {
            return self.fullest(agents, &mut Ranks::default(), None, has_hole);
        };
        // A device that is whole now may be shared in the trial.
        let (holes, mut likely) = (need.index.holes.as_deref(), self.trial.touched().clone());
        holes
            .and_then(|holes| holes.row(need.step))
            .into_iter()
            .for_each(|row| likely.insert_all(row));
        let is_likely =
            |at| self.trial.touched().get(at) || holes.is_some_and(|h| h.amount(at) >= need.amount);
        self.fullest(&agents.with(&likely), &mut Ranks::default(), None, |at| {
            is_likely(at) && has_hole(at)
        })
    }

    /// Of the untouched agents with the slack of the `best`, the one that the domains prefer.
    #[inline(never)]
    fn break_tie(
        &self,
        agents: &Intersection<'_>,
        (slack, best): (Slack, Position),
        domains: &Domains<'_>,
    ) -> Position {
        let mut agents = agents.without(self.trial.touched());
        let emptier = self.needs.iter().filter_map(|need| need.index.row(need.step + slack.0 + 1));
        emptier.for_each(|row| agents.exclude(row));
        let is_tied = |at| self.slack_at(at) == slack && self.fits(at);
        domains.most_in_use(&agents, is_tied).unwrap_or(best)
    }

    /// The fullest agent that `accept` takes.
    #[inline]
    fn fullest(
        &self,
        agents: &Intersection<'_>,
        ranks: &mut Ranks,
        domains: Option<Domains<'_>>,
        accept: impl Fn(Position) -> bool,
    ) -> Option<Choice> {
        let by_domains = |best| Some(self.break_tie(agents, best, domains.as_ref()?));
        let (has_index, touched) = (self.trial.index().is_some(), self.trial.touched());
        if self.trial.is_unchanged() && has_index {
            // The index alone nearly always names the right agent, and only that one is checked.
            let likely = self
                .fullest_in_index(agents, ranks.bound, |at| self.may_have_room(at) && accept(at))?;
            if let Some(found) = self.try_agent(likely.1) {
                ranks.bound = Some(likely);
                return by_domains(likely).map_or(Some(found), |at| self.try_agent(at));
            }
        }
        let fits = |position| accept(position) && self.fits(position);
        let indexed =
            has_index.then(|| self.fullest_in_index(&agents.without(touched), ranks.bound, fits));
        ranks.bound = indexed.flatten();
        let unindexed = ranks.unindexed.get_or_insert_with(|| {
            let (others, mut ranked) =
                (if has_index { agents.with(touched) } else { agents.clone() }, Vec::new());
            others.for_each(|at| {
                ranked.extend(fits(at).then(|| Reverse((self.exact_slack_at(at), at))))
            });
            ranked.into()
        });
        while unindexed.peek().is_some_and(|first| !fits(first.0.1)) {
            unindexed.pop();
        }
        let best = ranks.bound.into_iter().chain(unindexed.peek().map(|first| first.0)).min()?;
        self.try_agent(
            ranks.bound.filter(|&bound| bound == best).and_then(by_domains).unwrap_or(best.1),
        )
    }

    fn exact_slack_at(&self, position: Position) -> Slack {
        let room = self.trial.room(position);
        let slack = |(name, need): &_| step(saturate(room.measure(name).0)) - step(saturate(*need));
        slack_of(self.demand.shape.needs.iter().map(slack))
    }

    /// Each agent that is looked at narrows the search, so few agents are looked at one by one. If no agent
    /// can rank before `bound`, the first that equals it is the answer.
    #[inline]
    fn fullest_in_index(
        &self,
        agents: &Intersection<'_>,
        bound: Option<(Slack, Position)>,
        fits: impl Fn(Position) -> bool,
    ) -> Option<(Slack, Position)> {
        if let Some((slack, start)) = bound {
            let is_equal = |at| self.slack_at(at) == slack && fits(at);
            if let Some(equal) =
                self.next_below((slack.0, slack.1 + 1), (agents, start), None, is_equal)
            {
                return Some(equal);
            }
        }
        let mut best = agents.find_map(0, |at| fits(at).then(|| (self.slack_at(at), at)))?;
        while best.0 != (0, 0)
            && let Some(better) = self.next_below(best.0, (agents, best.1 + 1), Some(best.1), &fits)
        {
            best = better;
        }
        Some(best)
    }

    #[inline]
    fn slack_at(&self, position: Position) -> Slack {
        slack_of(self.needs.iter().map(|need| step(need.index.amount(position)) - need.step))
    }

    /// The first of the `agents` from `start` on that fits and has less slack than `limit`. The agent
    /// `at_limit` has just that much.
    #[inline]
    fn next_below(
        &self,
        limit: Slack,
        (agents, mut start): (&Intersection<'_>, Position),
        at_limit: Option<Position>,
        fits: impl Fn(Position) -> bool,
    ) -> Option<(Slack, Position)> {
        let emptier: ShortList<_, 4> =
            self.needs.iter().filter_map(|need| need.index.row(need.step + limit.0 + 1)).collect();
        let mut no_better = SmallVec::<[_; RULED_OUT]>::new();
        no_better.extend(at_limit.map(|position| self.rows_as_empty_as(position, 0)));
        loop {
            let narrowing = Narrowing { all_of: &[], none_of: &emptier, not_all_of: &no_better };
            let (slack, position) = agents.find_through(narrowing, start, |at| {
                let slack = self.slack_at(at);
                let is_of_use = if slack < limit { fits(at) } else { no_better.len() < RULED_OUT };
                is_of_use.then_some((slack, at))
            })?;
            if slack < limit {
                return Some((slack, position));
            }
            no_better.push(self.rows_as_empty_as(position, slack.1 - limit.1));
            start = position + 1;
        }
    }

    /// The rows of the agents that are at least as empty as this one would be with `excess` steps less
    /// free, and the same greatest slack. None of those agents ranks better than that.
    fn rows_as_empty_as(&self, position: Position, mut excess: usize) -> ShortList<&Bits, 4> {
        let mut slacks = SmallVec::<[_; 4]>::new();
        for need in self.needs.iter() {
            slacks.push((step(need.index.amount(position)) - need.step, need));
        }
        if excess > 0 {
            slacks.sort_unstable_by_key(|slack| Reverse(slack.0));
            for (slack, _) in &mut slacks[1..] {
                (*slack, excess) = (slack.saturating_sub(excess), excess.saturating_sub(*slack));
            }
        }
        slacks.iter().filter_map(|(slack, need)| need.index.row(need.step + slack)).collect()
    }
}
