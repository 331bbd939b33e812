//! A run of consecutive agents: the unit of work that is lent to a shard.

use super::{AgentLedger, Bits, Column, Dimensions, Position, ResourceVector, ones};
use crate::id::{AgentId, FrameworkId, NodeId, OfferId};
use crate::resources::{Resources, Role};
use crate::time::Time;
use crate::{Offer, prefetch};

/// How many agents ahead a visit prefetches.
const LEAD: usize = 8;

/// What a round needs to know of a member, in a table that every shard may read.
#[derive(Debug, Clone)]
pub(crate) struct Recipient {
    pub framework: FrameworkId,
    pub role: Role,
    pub column: Column,
    /// The slots of its admission mask and of its minimum shapes.
    pub mask: u32,
    pub shapes: u32,
    pub takes_revocable: bool,
    pub takes_shared: bool,
}

impl Recipient {
    #[inline(always)]
    pub fn offer(&self, id: OfferId, agent: AgentId, resources: Resources) -> Offer {
        Offer { id, framework: self.framework, role: self.role.clone(), agent, resources }
    }

    /// What the member may be offered of `free`.
    pub fn sees(&self, free: &Resources) -> Resources {
        free.filter(|resource| {
            resource.kind.is_usable_by(&self.role)
                && (self.takes_revocable || !resource.is_revocable())
                && (self.takes_shared || !resource.is_shared())
        })
    }
}

/// What a page reads while it takes offers back.
#[derive(Clone, Copy)]
pub(crate) struct ReturnContext<'a> {
    pub recipients: &'a [Recipient],
    pub dimensions: &'a Dimensions,
    /// Quota is in force, and needs the resources themselves and not only their vector.
    pub itemise: bool,
}

/// An offer that has come back, to be entered in shares and quota.
pub(crate) struct Returned<'a> {
    pub member: NodeId,
    pub made: Time,
    pub filtered: bool,
    pub vector: &'a ResourceVector,
    pub itemised: Option<(AgentId, Resources)>,
}

/// Summary bits for 64 agents, so that a round visits only those that need it.
#[derive(Clone, Copy, Default)]
struct Summary {
    /// The agent may have something free.
    has_free: u64,
    /// It may have something free, and something has happened since a round last found no taker.
    due: u64,
    /// Its ledger needs splitting into parts.
    unsplit: u64,
    /// It has an unanswered offer.
    offered: u64,
    /// It has changed since the placement index last looked.
    changed: u64,
}

#[inline]
fn put(word: &mut u64, index: usize, value: bool) {
    *word = *word & !(1 << (index % 64)) | u64::from(value) << (index % 64);
}

/// Two shards write to neighbouring pages at once, so pages share no pair of cache lines.
#[derive(Clone)]
#[repr(align(128))]
pub(crate) struct Page {
    /// The position of its first agent.
    pub start: Position,
    pub ledgers: Vec<AgentLedger>,
    summaries: Vec<Summary>,
    /// Each agent's next filter deadline, and a time no later than the least of them.
    deadlines: Vec<Time>,
    next_deadline: Time,
    /// No unanswered offer is older.
    oldest_offer: Time,
    /// The offers that a bulk answer is about to decline, and until when to filter each.
    pub declines: Vec<(usize, OfferId, Option<Time>)>,
    /// The columns of the filters that have been dropped, until they are counted.
    pub dropped: Vec<Column>,
}

impl Page {
    pub fn new(start: Position) -> Self {
        Self {
            start,
            ledgers: Vec::new(),
            summaries: Vec::new(),
            deadlines: Vec::new(),
            next_deadline: Time::NEVER,
            oldest_offer: Time::NEVER,
            declines: Vec::new(),
            dropped: Vec::new(),
        }
    }

    pub fn push(&mut self, ledger: AgentLedger) {
        let index = self.ledgers.len();
        self.summaries.resize(index / 64 + 1, Summary::default());
        self.deadlines.push(Time::NEVER);
        self.ledgers.push(ledger);
        self.note_change(index);
    }

    /// Brings the summaries up to date with a change of what is free at `index`.
    #[inline]
    pub fn note_free(&mut self, index: usize) {
        let (ledger, summary) = (&self.ledgers[index], &mut self.summaries[index / 64]);
        let has_free = !ledger.is_split() || !ledger.untaken().is_empty();
        put(&mut summary.has_free, index, has_free);
        put(&mut summary.due, index, has_free);
        put(&mut summary.unsplit, index, !ledger.is_split());
    }

    #[inline]
    pub fn mark_changed(&mut self, index: usize) {
        put(&mut self.summaries[index / 64].changed, index, true);
    }

    /// Brings the summaries up to date, whatever was done to the ledger at `index`.
    #[inline]
    pub fn note_change(&mut self, index: usize) {
        self.note_free(index);
        self.mark_changed(index);
        let ledger = &self.ledgers[index];
        put(&mut self.summaries[index / 64].offered, index, !ledger.offers.is_empty());
        self.deadlines[index] = ledger.filters.next_deadline();
        self.next_deadline = self.next_deadline.min(self.deadlines[index]);
        if let Some(oldest) = ledger.offers.first() {
            self.oldest_offer = self.oldest_offer.min(oldest.made);
        }
    }

    /// Notes that the ledger at `index`, which is split, has been granted from at `now`.
    #[inline(always)]
    pub fn note_grant(&mut self, index: usize, now: Time) {
        let (summary, bit) = (&mut self.summaries[index / 64], 1 << (index % 64));
        summary.offered |= bit;
        summary.changed |= bit;
        if self.ledgers[index].untaken().is_empty() {
            summary.has_free &= !bit;
            summary.due &= !bit;
        }
        self.oldest_offer = self.oldest_offer.min(now);
    }

    fn select(&self, word: fn(&Summary) -> u64) -> impl Iterator<Item = usize> {
        self.summaries.iter().enumerate().flat_map(move |(index, s)| ones(index, word(s)))
    }

    fn count(&self, word: fn(&Summary) -> u64) -> usize {
        self.summaries.iter().map(|summary| word(summary).count_ones() as usize).sum()
    }

    fn list(&self, word: fn(&Summary) -> u64) -> Vec<u16> {
        let mut indices = Vec::with_capacity(self.count(word));
        for (at, summary) in self.summaries.iter().enumerate() {
            match word(summary) {
                u64::MAX => indices.extend(at as u16 * 64..at as u16 * 64 + 64),
                some => ones(at, some).for_each(|index| indices.push(index as u16)),
            }
        }
        indices
    }

    pub fn due(&self) -> Vec<u16> {
        self.list(|summary| summary.due)
    }

    pub fn offered(&self) -> impl Iterator<Item = usize> {
        self.select(|summary| summary.offered)
    }

    pub fn offered_count(&self) -> usize {
        self.count(|summary| summary.offered)
    }

    /// About how many agents a round at `now` would visit here.
    pub fn round_work(&self, now: Time) -> usize {
        self.count(|summary| summary.due) + usize::from(self.has_expired_filters(now))
    }

    pub fn has_expired_filters(&self, now: Time) -> bool {
        self.next_deadline < now
    }

    pub fn mark_all_due(&mut self) {
        self.summaries.iter_mut().for_each(|summary| summary.due = summary.has_free);
    }

    pub fn clear_due(&mut self) {
        self.summaries.iter_mut().for_each(|summary| summary.due = 0);
    }

    pub fn has_changed(&self, index: usize) -> bool {
        self.summaries[index / 64].changed >> (index % 64) & 1 == 1
    }

    /// Moves the positions of the changed agents to `into`.
    pub fn take_changed(&mut self, into: &mut Vec<Position>) {
        for (word, summary) in self.summaries.iter_mut().enumerate() {
            if summary.changed != 0 {
                into.extend(
                    ones(word, std::mem::take(&mut summary.changed)).map(|at| self.start + at),
                );
            }
        }
    }

    /// Prefetches for those that follow the first of `indices`: the ledger of one further off, and
    /// what `near` wants of one whose ledger has arrived.
    #[inline(always)]
    fn prefetch(&self, indices: &[u16], near: impl Fn(&AgentLedger)) {
        if let Some(next) = indices.first_chunk::<{ 2 * LEAD + 1 }>() {
            let ledger = |lead: usize| &self.ledgers[usize::from(next[lead])];
            prefetch::all_to_write(ledger(2 * LEAD));
            near(ledger(LEAD));
            ledger(LEAD / 2).filters.prefetch_row();
        }
    }

    /// Visits `indices` in order, and prefetches as it goes.
    #[inline(always)]
    pub fn visit(
        &mut self,
        indices: &[u16],
        near: fn(&AgentLedger),
        mut visit: impl FnMut(&mut Self, usize),
    ) {
        for (done, &index) in indices.iter().enumerate() {
            self.prefetch(&indices[done..], near);
            visit(self, index.into());
        }
    }

    /// Expires filters, and splits the ledgers that have changed.
    pub fn catch_up(&mut self, now: Time, dimensions: &Dimensions) {
        if self.next_deadline < now {
            let due = (0..).zip(&self.deadlines).filter(|entry| *entry.1 < now);
            let due: Vec<_> = due.map(|entry| entry.0).collect();
            let near = |ledger: &AgentLedger| ledger.filters.prefetch_oldest();
            self.visit(&due, near, |page, index| {
                let filters = &mut page.ledgers[index].filters;
                filters.expire(now, &mut page.dropped);
                page.deadlines[index] = filters.next_deadline();
                let summary = &mut page.summaries[index / 64];
                summary.due |= summary.has_free & 1 << (index % 64);
            });
            self.next_deadline = self.deadlines.iter().copied().min().unwrap_or(Time::NEVER);
        }
        for (word, summary) in self.summaries.iter_mut().enumerate() {
            ones(word, std::mem::take(&mut summary.unsplit))
                .for_each(|i| self.ledgers[i].split(dimensions));
        }
    }

    /// Takes back offer number `offer` of the agent at `index`, filters it `until` then, and hands it to `count`.
    #[inline(always)]
    pub fn take_back(
        &mut self,
        (index, offer): (usize, usize),
        until: Option<Time>,
        context: ReturnContext<'_>,
        count: &mut impl FnMut(Returned<'_>),
    ) {
        let ledger = &mut self.ledgers[index];
        let is_usual = !context.itemise && !ledger.irregular;
        let column_of = |member: NodeId| context.recipients[member].column;
        let simple = if is_usual {
            ledger.take_back_simple(until, column_of, &mut self.dropped)
        } else {
            None
        };
        let Some((member, made, vector)) = simple else {
            return self.take_back_any((index, offer), until, context, count);
        };
        count(Returned { member, made, filtered: until.is_some(), vector, itemised: None });
        let (summary, bit) = (&mut self.summaries[index / 64], 1 << (index % 64));
        summary.has_free |= bit;
        summary.due |= bit;
        summary.changed |= bit;
        summary.offered &= !bit;
        let deadline = &mut self.deadlines[index];
        // The start of a long list is cold, and only a dropped filter can make the deadline later.
        *deadline = match self.dropped.is_empty() {
            true => until.unwrap_or(Time::NEVER).min(*deadline),
            false => ledger.filters.next_deadline(),
        };
        self.next_deadline = self.next_deadline.min(*deadline);
    }

    #[inline(never)]
    fn take_back_any(
        &mut self,
        (index, offer): (usize, usize),
        until: Option<Time>,
        context: ReturnContext<'_>,
        count: &mut impl FnMut(Returned<'_>),
    ) {
        let ledger = &mut self.ledgers[index];
        let open = &ledger.offers[offer];
        let itemised =
            (context.itemise || ledger.irregular).then(|| (ledger.agent, ledger.offered(open)));
        let filter = until.map(|deadline| (context.recipients[open.member].column, deadline));
        let (open, vector) = ledger.take_back(offer, filter, context.dimensions, &mut self.dropped);
        self.note_change(index);
        let (member, made, filtered) = (open.member, open.made, until.is_some());
        count(Returned { member, made, filtered, vector: &vector, itemised });
    }

    pub fn decline_all(
        &mut self,
        until: Option<Time>,
        context: ReturnContext<'_>,
        mut count: impl FnMut(Returned<'_>),
    ) {
        let offered = self.list(|summary| summary.offered);
        let near = |ledger: &AgentLedger| ledger.filters.prefetch_newest();
        self.visit(&offered, near, |page, index| {
            for _ in 0..page.ledgers[index].offers.len() {
                page.take_back((index, 0), until, context, &mut count);
            }
        });
        self.oldest_offer = Time::NEVER;
    }

    pub fn decline_listed(
        &mut self,
        context: ReturnContext<'_>,
        mut count: impl FnMut(Returned<'_>),
    ) {
        for (index, id, until) in std::mem::take(&mut self.declines) {
            let offer = self.ledgers[index].offers.iter().position(|open| open.id == id);
            self.take_back((index, offer.expect("the id was checked")), until, context, &mut count);
        }
    }

    /// Lists the offers that were made at or before `cutoff`, which the caller must take back.
    pub fn overdue(&mut self, cutoff: Time, into: &mut Vec<OfferId>) {
        if self.oldest_offer <= cutoff {
            let open = || self.offered().flat_map(|index| &self.ledgers[index].offers);
            into.extend(open().filter(|open| open.made <= cutoff).map(|open| open.id));
            let oldest = open().map(|open| open.made).filter(|&made| made > cutoff).min();
            self.oldest_offer = oldest.unwrap_or(Time::NEVER);
        }
    }

    /// Drops the filters in the `retired` columns.
    pub fn sweep(&mut self, retired: &Bits) {
        for (ledger, deadline) in self.ledgers.iter_mut().zip(&mut self.deadlines) {
            ledger.filters.retain(|column| !retired.get(column.index()), &mut self.dropped);
            *deadline = ledger.filters.next_deadline();
        }
    }

    /// Whether the summaries follow from the ledgers.
    pub fn is_consistent(&self) -> bool {
        self.ledgers.iter().enumerate().all(|(index, ledger)| {
            let summary = self.summaries[index / 64];
            let has = |word: u64| word >> (index % 64) & 1 == 1;
            has(summary.has_free) != ledger.free().is_empty()
                && (has(summary.has_free) || !has(summary.due))
                && (has(summary.unsplit) || ledger.is_split())
                && has(summary.offered) != ledger.offers.is_empty()
                && self.deadlines[index] == ledger.filters.next_deadline()
                && self.next_deadline <= self.deadlines[index]
                && ledger.offers.iter().all(|open| self.oldest_offer <= open.made)
        })
    }
}
