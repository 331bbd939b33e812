//! A page's part in an offer round, before and after the coordinator picks.
//!
//! A shard first writes a compact record of each agent that is due a turn. The coordinator reads only
//! those, and writes down whom it picks. A shard then enters the picks in the ledgers.

use rustc_hash::FxHashMap;

use super::lists::OfferList;
use super::members::{Members, Requirements};
use super::turn::FEW;
use crate::cluster::{
    AgentLedger, Bits, Dimensions, HEAD_DIMENSIONS, Masks, OpenOffer, Page, Parts, Position,
    RefuserStore, ResourceVector, StoredRefusers,
};
use crate::id::{Id, NodeId, OfferId};
use crate::resources::Role;
use crate::time::Time;
use crate::{Offer, prefetch};

/// What every shard reads during a round.
#[derive(Clone, Copy)]
pub(super) struct RoundContext<'a> {
    pub number: u64,
    pub now: Time,
    pub members: &'a Members,
    pub masks: &'a Masks,
    pub dimensions: &'a Dimensions,
    pub nodes_by_role: &'a FxHashMap<Role, NodeId>,
    /// The open agents that are not kept for a request.
    pub usable: &'a Bits,
    /// Which of the first sixteen slots of shapes are in use.
    pub first_shapes: u16,
    /// No quota cuts offers and no order is drawn, so that a record can stand for its agent.
    pub is_usual: bool,
}

/// Whole parts of an agent that one member could be offered.
pub(super) struct Choice {
    /// The head of its vector, and the index of the whole vector if there is more to it.
    pub amounts: [i64; HEAD_DIMENSIONS],
    pub long_vector: Option<u16>,
    /// The bits of [`Requirements::needs`] that it does not meet.
    pub lacks: u64,
    pub refusers: StoredRefusers,
    pub parts: Parts,
}

/// Who may be offered what of an agent.
#[derive(Clone, Copy)]
pub(super) enum Form {
    /// There is one choice, for the members beneath this branch.
    OnePart(NodeId),
    /// There are three: the unreserved part, both parts, and the part that is reserved to this branch.
    TwoParts(NodeId),
    /// The turn must look at the ledger itself.
    Unusual,
}

/// An agent that is due a turn.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    /// Its index in the page, and that of its first choice.
    pub index: u16,
    pub choices: u16,
    pub form: Form,
}

/// An offer that the coordinator has decided on.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Pick {
    pub index: u16,
    pub member: NodeId,
    pub parts: Parts,
    /// The serial number of its id.
    pub serial: u64,
}

impl Pick {
    /// Stands for all offers of an unusual turn, which has entered them in the ledger itself.
    pub fn already_entered(index: u16) -> Self {
        Self { index, member: NodeId::default(), parts: Parts::NONE, serial: 0 }
    }
}

/// The candidates of one page, in order.
pub(super) struct Candidates<'a> {
    pub page: &'a mut Page,
    pub list: Vec<Candidate>,
    pub choices: Vec<Choice>,
    pub long_vectors: Vec<ResourceVector>,
    pub refusers: RefuserStore,
    pub picks: Vec<Pick>,
}

impl<'a> Candidates<'a> {
    #[inline(never)]
    pub fn prepare(page: &'a mut Page, round: RoundContext<'_>) -> Self {
        page.catch_up(round.now, round.dimensions);
        let due = page.due();
        page.clear_due();
        let room = if round.is_usual { due.len() + due.len() / 4 } else { 0 };
        let mut list = Vec::with_capacity(due.len());
        let mut writer = ChoiceWriter {
            round,
            choices: Vec::with_capacity(room),
            long_vectors: Vec::new(),
            refusers: RefuserStore::for_agents(room),
        };
        let near = |ledger: &AgentLedger| ledger.filters.prefetch_oldest();
        page.visit(&due, near, |page, index| {
            let (ledger, position) = (&mut page.ledgers[index], page.start + index);
            if round.usable.get(position) && !ledger.untaken().is_empty() {
                let (index, choices) = (index as u16, writer.choices.len() as u16);
                list.push(Candidate { index, choices, form: writer.describe(ledger, position) });
            }
        });
        let ChoiceWriter { choices, long_vectors, refusers, .. } = writer;
        Self { page, list, choices, long_vectors, refusers, picks: Vec::new() }
    }

    /// Enters the picks in the ledgers and in the members' `lists`, and adds them to `offers`.
    #[inline(never)]
    pub fn commit(self, round: RoundContext<'_>, lists: &mut [OfferList], offers: &mut Vec<Offer>) {
        let (Self { page, mut picks, .. }, recipients) = (self, &round.members.recipients[..]);
        if !picks.is_sorted_by_key(|pick| pick.index) {
            picks.sort_by_key(|pick| pick.index);
        }
        if !round.is_usual {
            // An agent may have had a turn in each pass.
            picks.dedup();
        }
        for (done, &Pick { index, member, parts, serial }) in picks.iter().enumerate() {
            if let Some(later) = picks.get(done + 16) {
                page.ledgers[usize::from(later.index)].prefetch_offered();
            }
            prefetch::ahead(offers);
            let ledger = &mut page.ledgers[usize::from(index)];
            if parts.is_empty() {
                for open in ledger.offers.iter().filter(|open| open.round == round.number) {
                    lists[open.member.index()].push(open.id);
                    offers.push(ledger.publish(open, recipients));
                }
            } else {
                let id = OfferId::compose(serial, ledger.agent.slot());
                let open = OpenOffer::new(id, member, round.number, round.now);
                let resources = ledger.offer_parts(open, parts);
                offers.push(recipients[member].offer(id, ledger.agent, resources));
            }
            page.note_grant(index.into(), round.now);
        }
        // These writes mostly miss the cache, and each clone above would have waited for them.
        for pick in picks.iter().filter(|pick| !pick.parts.is_empty()) {
            let slot = page.ledgers[usize::from(pick.index)].agent.slot();
            lists[pick.member.index()].push(OfferId::compose(pick.serial, slot));
        }
    }
}

struct ChoiceWriter<'a> {
    round: RoundContext<'a>,
    choices: Vec<Choice>,
    long_vectors: Vec<ResourceVector>,
    refusers: RefuserStore,
}

impl ChoiceWriter<'_> {
    /// Writes the agent's choices, if its turn is a usual one.
    #[inline(always)]
    fn describe(&mut self, ledger: &mut AgentLedger, position: Position) -> Form {
        let filters = ledger.filters.len();
        let has_few_takers =
            filters > 2 * FEW && filters + FEW >= self.round.members.offerable_count;
        let usual = ledger.usual_parts().filter(|_| self.round.is_usual && !has_few_takers);
        let Some(usual) = usual else { return Form::Unusual };
        let owner_of = |(parts, role)| Some((parts, *self.round.nodes_by_role.get(role)?));
        let (unreserved, reserved) = (usual.unreserved, usual.reserved.and_then(owner_of));
        let (parts, branch) = match reserved {
            None => (unreserved, crate::fairness::ROOT),
            Some(reserved) if unreserved.is_empty() => reserved,
            Some((reserved, owner)) => {
                for parts in [unreserved, unreserved.with(reserved), reserved] {
                    self.write(ledger, position, parts);
                }
                return Form::TwoParts(owner);
            }
        };
        if parts.is_empty() {
            return Form::Unusual;
        }
        self.write(ledger, position, parts);
        Form::OnePart(branch)
    }

    #[inline(always)]
    fn write(&mut self, ledger: &mut AgentLedger, position: Position, parts: Parts) {
        let RoundContext { members, masks, first_shapes, .. } = self.round;
        let meets =
            ledger.shapes_met(parts, first_shapes, |slot| members.shapes.get(slot as u32).0);
        let refusers = ledger.filters.copy_refusers(parts, &mut self.refusers);
        let lacks = !(masks.words[position] | u64::from(meets) << Requirements::SHAPES_SHIFT);
        let vector = ledger.vector(parts);
        let long_vector = vector.tail.is_some().then(|| {
            self.long_vectors.push(vector.clone().into_owned());
            self.long_vectors.len() as u16 - 1
        });
        prefetch::ahead(&self.choices);
        self.choices.push(Choice { amounts: vector.head, long_vector, lacks, refusers, parts });
    }
}
