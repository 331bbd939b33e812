//! The serial part of an offer round: giving each candidate its turn.
//!
//! A usual turn touches no agent, only bits and small integers. The first member in order whose bits
//! are right takes whole parts.

use super::candidates::{Candidate, Candidates, Choice, Form, Pick, RoundContext};
use super::due_names::DueNames;
use super::members::Requirements;
use super::skip_sets::SkipSets;
use crate::cluster::{Column, Refusers, ResourceVector};
use crate::fairness::{Draws, Fairness, Pass, ROOT, Ranking, Seed, View};
use crate::id::{AgentId, NodeId, OfferId};
use crate::prefetch;
use crate::resources::Amount;

/// All that the turns of a round read and change.
pub(super) struct Picker<'a> {
    pub round: RoundContext<'a>,
    pub fairness: &'a mut Fairness,
    pub draws: &'a mut Draws,
    pub marks: RefuserMarks,
    pub skip_sets: SkipSets,
    pub due_names: DueNames,
    /// The count of offers, which is the serial number of the latest.
    pub offers_made: u64,
    pub added_to: &'a mut Vec<OfferId>,
    pub seed: Seed,
    pub pass: Pass,
    pub is_under_quota: bool,
    /// Some minimum shapes have no bit in [`Requirements`].
    pub has_later_shapes: bool,
    /// By metered name: what is still owed in this round, and what agents hold beyond their totals.
    pub owed: Vec<Amount>,
    pub excess: Vec<Amount>,
    /// Members that are out of a view until the pass ends.
    pub suspended: Vec<(NodeId, View)>,
    pub irregular: Vec<AgentId>,
}

/// Turns a list of columns into a set, without having to clear the last one.
#[derive(Clone, Default)]
pub(super) struct RefuserMarks {
    by_column: Vec<u16>,
    latest: u16,
}

impl RefuserMarks {
    pub fn with_room_for(mut self, columns: usize) -> Self {
        self.by_column.resize(columns.next_power_of_two(), 0);
        self
    }

    /// Returns the test for the set.
    #[inline(always)]
    fn set(&mut self, columns: &[Column]) -> impl Fn(Column) -> bool + Copy {
        self.latest = self.latest.checked_add(1).unwrap_or_else(|| {
            self.by_column.fill(0);
            1
        });
        // The mask changes no column. It spares each access a check of its bounds.
        let (latest, mask) = (self.latest, self.by_column.len() - 1);
        let by_column = &mut self.by_column[..=mask];
        columns.iter().for_each(|column| by_column[column.index() & mask] = latest);
        let by_column = &*by_column;
        move |column| by_column[column.index() & mask] == latest
    }
}

impl Picker<'_> {
    pub fn begin(&mut self, pass: Pass) {
        self.pass = pass;
        for (member, view) in self.suspended.drain(..) {
            self.fairness.tree.set_wanted(member, view, true);
        }
    }

    #[inline(never)]
    pub fn take_turns(&mut self, page: &mut Candidates<'_>) {
        // This has work to do at the first page only, while the shards are busy with the next.
        self.fairness.tree.refresh(View::Offers);
        page.picks.reserve(page.choices.len());
        for number in 0..page.list.len() {
            prefetch::line(page.choices.as_ptr().wrapping_add(number + 12));
            self.take_turn(page, number);
        }
    }

    /// Gives a turn to the page's candidate of this `number`.
    #[inline(always)]
    pub fn take_turn(&mut self, page: &mut Candidates<'_>, number: usize) {
        let Candidate { index, choices, form } = page.list[number];
        match form {
            Form::OnePart(branch) => self.offer_beneath(branch, page, (index, choices.into())),
            Form::TwoParts(owner) => self.offer_two_parts(owner, page, (index, choices.into())),
            Form::Unusual => {
                if self.take_unusual_turn(page.page, index.into()) {
                    page.picks.push(Pick::already_entered(index));
                }
            }
        }
    }

    /// Gives one choice of the agent at `index` to the first member beneath `branch` that takes it.
    #[inline(always)]
    fn offer_beneath(
        &mut self,
        branch: NodeId,
        page: &mut Candidates<'_>,
        (index, choice): (u16, usize),
    ) {
        let (tree, offered) = (&self.fairness.tree, &page.choices[choice]);
        if offered.lacks >> Requirements::SHAPES_SHIFT == u64::from(u16::MAX)
            && !self.has_later_shapes
        {
            return;
        }
        let (round, marks, skip_sets) = (&self.round, &mut self.marks, &mut self.skip_sets);
        let search = Search::new(round, page, index, offered);
        let found = match page.refusers.get(offered.refusers) {
            Refusers::Listed(columns) => {
                let refuses = marks.set(columns);
                tree.find(
                    branch,
                    #[inline(always)]
                    move |_, siblings| search.first(siblings, refuses),
                )
            }
            Refusers::Row(row) => tree.find(branch, |branch, siblings| match siblings.is_long() {
                true => skip_sets.find((branch, siblings), (tree, round.members), row, |member| {
                    search.suits(member)
                }),
                false => search.first(siblings, |column| row.contains(column)),
            }),
        };
        if let Some(member) = found {
            self.grant(member, page, (index, choice));
        }
    }

    /// The members beneath `owner` see both parts, and the others only the unreserved one. If one of
    /// the others takes that, the reserved part is offered by itself.
    #[inline(never)]
    fn offer_two_parts(
        &mut self,
        owner: NodeId,
        page: &mut Candidates<'_>,
        (index, first): (u16, usize),
    ) {
        let (tree, round, marks) = (&self.fairness.tree, &self.round, &mut self.marks);
        let mut seen = first;
        let found = tree.find(ROOT, |branch, siblings| {
            seen = first + usize::from(tree.path(branch).any(|node| node == owner));
            let search = Search::new(round, page, index, &page.choices[seen]);
            match page.refusers.get(search.choice.refusers) {
                Refusers::Listed(columns) => search.first(siblings, marks.set(columns)),
                Refusers::Row(row) => search.first(siblings, |column| row.contains(column)),
            }
        });
        let Some(member) = found else { return };
        self.grant(member, page, (index, seen));
        if seen == first {
            // The order is fixed for a turn, and that grant has moved no node beneath the owner.
            self.offer_beneath(owner, page, (index, first + 2));
        }
    }

    #[inline(always)]
    fn grant(&mut self, member: NodeId, page: &mut Candidates<'_>, (index, choice): (u16, usize)) {
        let Choice { amounts, long_vector, parts, .. } = page.choices[choice];
        let tree = &mut self.fairness.tree;
        self.offers_made += 1;
        prefetch::ahead(&page.picks);
        page.picks.push(Pick { index, member, parts, serial: self.offers_made });
        match long_vector {
            None => tree.grant(member, &ResourceVector { head: amounts, tail: None }, View::Offers),
            Some(at) => tree.grant(member, &page.long_vectors[usize::from(at)], View::Offers),
        }
        self.skip_sets.follow(member, tree, self.round.members);
    }
}

/// A search for a member that takes one choice.
#[derive(Clone, Copy)]
struct Search<'a> {
    requirements: &'a [Requirements],
    /// What the choice lacks, of the requirements that have a bit.
    lacks: u64,
    round: &'a RoundContext<'a>,
    page: &'a Candidates<'a>,
    index: u16,
    choice: &'a Choice,
}

impl<'a> Search<'a> {
    #[inline(always)]
    fn new(
        round: &'a RoundContext<'a>,
        page: &'a Candidates<'a>,
        index: u16,
        choice: &'a Choice,
    ) -> Self {
        let (requirements, lacks) =
            (&round.members.requirements[..], choice.lacks & !Requirements::OTHER);
        Self { requirements, lacks, round, page, index, choice }
    }

    #[inline(always)]
    fn first(&self, siblings: &Ranking, refuses: impl Fn(Column) -> bool) -> Option<NodeId> {
        let Self { requirements, lacks, .. } = *self;
        siblings.find_map(
            #[inline(always)]
            |member| {
                let Requirements { needs, column } = requirements[member];
                // One branch for both tests is mispredicted less often than one for each.
                let is_out = needs & lacks | u64::from(refuses(column)) != 0;
                (!is_out && (needs & Requirements::OTHER == 0 || self.suits_by_ledger(member)))
                    .then_some(member)
            },
        )
    }

    /// Whether the choice meets the member's mask and minimum shapes.
    #[inline(always)]
    fn suits(&self, member: NodeId) -> bool {
        let needs = self.requirements[member].needs;
        needs & self.lacks == 0
            && (needs & Requirements::OTHER == 0 || self.suits_by_ledger(member))
    }

    /// The same for a member whose mask or shapes have no bit.
    #[cold]
    #[inline(never)]
    fn suits_by_ledger(&self, member: NodeId) -> bool {
        let (RoundContext { members, masks, .. }, page) = (self.round, &*self.page.page);
        let (recipient, index) = (&members.recipients[member], usize::from(self.index));
        let resources = || page.ledgers[index].resources(self.choice.parts);
        masks.for_offers.get(recipient.mask).1.get(page.start + index)
            && (recipient.shapes < u16::BITS
                || members.shapes.get(recipient.shapes).0.are_met_by(&resources()))
    }
}
