//! The placement index: for each name that requests ask for, bitsets of the agents that have at
//! least so much of it free.

use super::bits::{Block, is_clear};
use super::room::saturate;
use super::{Bits, Position, Room, ones};
use crate::resources::{Amount, Name, Resource};

/// Amounts are graded in steps of an eighth of a doubling.
const STEP_BITS: u32 = 3;

/// The grade of an amount, which is 0 for nothing.
#[inline]
pub(crate) fn step(amount: u64) -> usize {
    let Some(log) = amount.checked_ilog2() else { return 0 };
    let fraction = (amount << (63 - log) << 1) >> (64 - STEP_BITS);
    1 + (log << STEP_BITS) as usize + fraction as usize
}

/// The first step of the doubling that an amount lies in.
#[inline]
fn floor_for(amount: u64) -> usize {
    (step(amount) >> STEP_BITS << STEP_BITS).max(1)
}

/// How much of one name each agent has free for tasks, whatever it is reserved to.
#[derive(Clone)]
pub(crate) struct AmountIndex {
    pub name: Name,
    /// As [`Name::is_device`], which compares text.
    pub is_device: bool,
    amounts: Vec<u64>,
    /// The agents where the amount is one unreserved scalar, or nothing, and so says all about it.
    pub plain: Bits,
    /// The agents where it is unreserved devices, so that it says how many whole ones are free.
    pub devices: Bits,
    /// The step of the first row. Nothing smaller has been asked for.
    floor: usize,
    at_least: Vec<Bits>,
    /// The same for the largest unused part of a shared device, once some agent has had one.
    pub holes: Option<Box<AmountIndex>>,
}

impl AmountIndex {
    pub fn new(name: &Name, floor: usize) -> Self {
        let (amounts, plain, devices, at_least) = Default::default();
        let (name, is_device) = (name.clone(), name.is_device());
        Self { name, is_device, amounts, plain, devices, floor, at_least, holes: None }
    }

    /// Makes sure that it has the rows from that of the `least` amount on. Each row costs a visit when an agent
    /// passes it, so it keeps none for smaller amounts than are asked for.
    #[inline]
    pub fn cover(&mut self, least: u64) {
        if floor_for(least) < self.floor {
            self.floor = floor_for(least);
            self.fill_rows();
        }
    }

    fn follow_devices(&mut self, position: Position, room: &Room) {
        self.devices.set(position, room.has_only_devices(&self.name));
        let largest = room.holes(&self.name).map(|hole| saturate(hole.1)).max();
        if largest.is_some() || self.holes.is_some() {
            let holes = self.holes.get_or_insert_with(|| Box::new(Self::new(&self.name, 1)));
            holes.set(position, largest.unwrap_or(0));
        }
    }

    #[inline]
    pub fn amount(&self, position: Position) -> u64 {
        self.amounts.get(position).copied().unwrap_or(0)
    }

    /// The agents at `step` or above, which must be no less than was asked for. It is `None` if
    /// there have never been any.
    #[inline]
    pub fn row(&self, step: usize) -> Option<&Bits> {
        self.at_least.get(step - self.floor)
    }

    /// Keeps those of the `agents` that have at least `amount` free. The index must have a row for it.
    pub fn keep_with(&self, amount: u64, agents: &mut Bits) {
        let Some(likely) = self.row(step(amount)) else { return agents.clear() };
        let (none, holes) = (Bits::default(), self.holes.as_ref().and_then(|holes| holes.row(1)));
        let (sure, shared) = (self.row(step(amount) + 1).unwrap_or(&none), holes.unwrap_or(&none));
        // Where no device is shared, the next amount below is a whole one less.
        let is_step_apart =
            amount.is_multiple_of(1000) && step(amount.saturating_sub(1000)) < step(amount);
        let whole = if is_step_apart { &self.devices } else { &none };
        for (at, block) in agents.0.iter_mut().enumerate() {
            let sure = sure.block(at).data;
            if (0..8).fold(0, |others, word| others | block.data[word] & !sure[word]) == 0 {
                continue;
            }
            let [likely, shared, whole] = [likely, shared, whole].map(|set| set.block(at).data);
            block.data = std::array::from_fn(|word| block.data[word] & likely[word]);
            let unsure = Block::new(std::array::from_fn(|word| {
                block.data[word] & !sure[word] & (shared[word] | !whole[word])
            }));
            for word in (0..8).take_while(|_| !is_clear(&unsure)) {
                for position in ones(8 * at + word, unsure.data[word]) {
                    block.data[word] &=
                        !(u64::from(self.amount(position) < amount) << (position % 64));
                }
            }
        }
    }

    /// Keeps those of the `agents` that have anything free.
    pub fn keep_with_any(&self, agents: &mut Bits) {
        let words = agents.0.iter_mut().flat_map(|block| &mut block.data);
        for (at, word) in words.enumerate().filter(|(_, word)| **word != 0) {
            let amounts = self.amounts.get(64 * at..).unwrap_or_default().iter().take(64);
            *word &= amounts
                .enumerate()
                .fold(0, |any, (bit, &amount)| any | u64::from(amount > 0) << bit);
        }
    }

    fn row_count(&self, amount: u64) -> usize {
        (step(amount) + 1).saturating_sub(self.floor)
    }

    /// Fills the rows from the amounts, a word at a time.
    fn fill_rows(&mut self) {
        let rows = self.row_count(self.amounts.iter().copied().max().unwrap_or(0));
        let (mut at_least, mut ending) = (vec![Bits::default(); rows], vec![0; rows + 1]);
        for (index, amounts) in self.amounts.chunks(64).enumerate().rev() {
            for (bit, &amount) in amounts.iter().enumerate() {
                ending[self.row_count(amount)] |= 1 << bit;
            }
            let mut word = 0;
            for (row, ending) in at_least.iter_mut().zip(&mut ending[1..]).rev() {
                word |= std::mem::take(ending);
                if word != 0 {
                    row.insert_word(index, word);
                }
            }
        }
        self.at_least = at_least;
    }

    /// Takes away an amount that the agent has.
    #[inline(always)]
    pub(super) fn lower(&mut self, position: Position, taken: u64) {
        let Some(amount) = self.amounts.get_mut(position) else { return };
        let before = std::mem::replace(amount, *amount - taken);
        // Many tasks leave the leading bits, which make the step, as they were.
        if (before ^ *amount) > before >> (STEP_BITS + 1) {
            let (old, new) = (self.row_count(before), self.row_count(before - taken));
            self.at_least[new..old].iter_mut().for_each(|row| row.remove(position));
        }
    }

    pub fn set(&mut self, position: Position, amount: u64) {
        let before = self.amount(position);
        if amount == before {
            return;
        }
        if position >= self.amounts.len() {
            self.amounts.resize(position + 1, 0);
        }
        self.amounts[position] = amount;
        let (old, new) = (self.row_count(before), self.row_count(amount));
        if new > self.at_least.len() {
            self.at_least.resize_with(new, Bits::default);
        }
        let (at, bit) = (position / 64, 1 << (position % 64));
        match new > old {
            true => self.at_least[old..new].iter_mut().for_each(|row| row.insert_word(at, bit)),
            false => self.at_least[new..old].iter_mut().for_each(|row| row.remove_word(at, bit)),
        }
    }
}

/// What the index must cover.
#[derive(Default)]
pub(crate) struct Asked<'a> {
    /// Each name with the smallest amount that is asked of it.
    pub amounts: Vec<(&'a Name, Amount)>,
    /// Particular ports and devices.
    pub exact: Vec<&'a Resource>,
}

impl Asked<'_> {
    /// So many particular ports or devices get a bitset. Agents are checked one by one for the rest.
    pub const EXACT_VALUES: usize = 64;
}

/// Each part is built when a request first needs it, so offers alone pay nothing for it.
#[derive(Clone, Default)]
pub(crate) struct FreeIndex {
    pub(super) amounts: Vec<AmountIndex>,
    exact: Vec<(Resource, Bits)>,
}

/// Whether `room` may have the very ports or members of `wanted`, for some role.
fn may_have(room: &Room, wanted: &Resource) -> bool {
    let mut named = room.free.iter().filter(|item| item.kind.name == wanted.kind.name);
    named.next().is_some_and(|only| only.value.contains(&wanted.value) || named.next().is_some())
}

impl FreeIndex {
    /// `None` if no agent has the name, or no request asks for it.
    #[inline]
    pub fn amounts(&self, name: &Name) -> Option<&AmountIndex> {
        self.amounts.iter().find(|index| index.name == *name)
    }

    /// The agents that may have the very ports or members of `wanted` free, if that is indexed.
    #[inline]
    pub fn holders(&self, wanted: &Resource) -> Option<&Bits> {
        self.exact.iter().find(|entry| entry.0 == *wanted).map(|entry| &entry.1)
    }

    /// Whether any particular ports or devices are indexed.
    pub(super) fn has_holders(&self) -> bool {
        !self.exact.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.amounts.is_empty() && self.exact.is_empty()
    }

    /// Adds what is newly asked for. It reads `rooms` only if there is any.
    pub(super) fn cover(
        &mut self,
        asked: &Asked<'_>,
        rooms: impl Iterator<Item = (Position, Room)>,
    ) {
        // A few entries outlive their requests, since the same things are soon asked for again.
        if self.amounts.len() > asked.amounts.len() + 8 {
            self.amounts.retain(|index| asked.amounts.iter().any(|ask| *ask.0 == index.name));
        }
        let exact = &asked.exact;
        if self.exact.len() > exact.len() + 8 {
            self.exact.retain(|entry| exact.contains(&&entry.0));
        }
        let (known, known_exact) = (self.amounts.len(), self.exact.len());
        for &(name, least) in &asked.amounts {
            match self.amounts.iter_mut().find(|index| index.name == *name) {
                Some(index) => index.cover(saturate(least)),
                None => self.amounts.push(AmountIndex::new(name, floor_for(saturate(least)))),
            }
        }
        for &wanted in exact {
            if self.holders(wanted).is_none() {
                self.exact.push((wanted.clone(), Bits::default()));
            }
        }
        if (known, known_exact) == (self.amounts.len(), self.exact.len()) {
            return;
        }
        for (position, room) in rooms {
            for index in &mut self.amounts[known..] {
                let (amount, is_plain) = room.measure(&index.name);
                if amount > 0 {
                    index.amounts.resize(position, 0);
                    index.amounts.push(saturate(amount));
                }
                index.plain.set(position, is_plain);
                index.follow_devices(position, &room);
            }
            for (wanted, holders) in &mut self.exact[known_exact..] {
                holders.set(position, may_have(&room, wanted));
            }
        }
        self.amounts[known..].iter_mut().for_each(AmountIndex::fill_rows);
    }

    pub(super) fn update(&mut self, position: Position, room: &Room) {
        for index in &mut self.amounts {
            let (amount, is_plain) = room.measure(&index.name);
            index.set(position, saturate(amount));
            index.follow_devices(position, room);
            index.plain.set(position, is_plain);
        }
        for (wanted, holders) in &mut self.exact {
            holders.set(position, may_have(room, wanted));
        }
    }

    /// Whether the index is right about an agent that has `room`.
    pub(super) fn agrees(&self, position: Position, room: &Room) -> bool {
        let is_right = |index: &AmountIndex| {
            let ((amount, is_plain), stored) = (room.measure(&index.name), index.amount(position));
            let mut rows = index.at_least.iter().zip(index.floor..);
            saturate(amount) == stored
                && (is_plain || !index.plain.get(position))
                && rows.all(|(row, least)| row.get(position) == (step(stored) >= least))
        };
        self.amounts.iter().all(is_right)
            && self.exact.iter().all(|(wanted, bits)| bits.get(position) == may_have(room, wanted))
    }
}
