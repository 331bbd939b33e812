//! The placement index: for each name that requests ask for, bitsets of the agents with at least
//! so much free; and bitsets of agents by how many tasks they run.
//!
//! A task that takes only plain scalars lowers the gauges and leaves the ledger alone. Until the room
//! is [settled](FreeIndex::settle), such a ledger shows more of those scalars than is free.

use super::levels::{Level, Loads};
use super::{Bits, Pages, Position};
use crate::resources::{Amount, Name, Quantity, Resource, Resources, Value};

/// Amounts are graded in steps of an eighth of a doubling.
const STEP_BITS: u32 = 3;

fn step(amount: u64) -> usize {
    let Some(log) = amount.checked_ilog2() else { return 0 };
    let fraction = (amount << (63 - log) << 1) >> (64 - STEP_BITS);
    1 + (log << STEP_BITS) as usize + fraction as usize
}

fn saturate(amount: Amount) -> u64 {
    amount.min(u64::MAX.into()) as u64
}

/// How much of one name each agent has free for tasks, whatever it is reserved to.
pub(crate) struct AmountIndex {
    name: Name,
    amounts: Vec<u64>,
    /// Agents where the amount is known to be one unreserved scalar, or nothing, so that the gauge
    /// says all about it.
    plain: Bits,
    /// The step of the first row. Nothing smaller has been asked for.
    floor: usize,
    at_least: Vec<Bits>,
}

impl AmountIndex {
    pub fn amount(&self, position: Position) -> u64 {
        self.amounts.get(position).copied().unwrap_or(0)
    }

    #[inline]
    pub fn is_plain(&self, position: Position) -> bool {
        self.plain.get(position)
    }

    /// The step of `amount`, which is no less than the gauge was made for.
    pub fn step(amount: Amount) -> usize {
        step(saturate(amount))
    }

    /// The agents at `step` or above; `None` if there are none.
    pub fn row(&self, step: usize) -> Option<&Bits> {
        self.at_least.get(step - self.floor)
    }

    fn counts(&self, item: &Resource) -> bool {
        item.kind.name == self.name && FreeIndex::serves(item)
    }

    /// The amount in `free`, and whether it is plain.
    fn measure(&self, free: &Resources) -> (u64, bool) {
        let items = free.iter().filter(|item| self.counts(item));
        let (amount, is_plain) = items.fold((0, true), |(amount, is_plain), item| {
            (amount + item.amount(), is_plain && item.is_plain_scalar())
        });
        (saturate(amount), is_plain)
    }

    /// Fills the rows a word at a time.
    fn new(name: Name, floor: usize, fleet: &Pages) -> Self {
        let (amounts, plain) = (vec![0; fleet.len()], Bits::default());
        let mut gauge = Self { name, amounts, plain, floor, at_least: Vec::new() };
        for (position, ledger) in fleet.ledgers() {
            let (amount, is_plain) = gauge.measure(&ledger.free());
            gauge.amounts[position] = amount;
            gauge.plain.set(position, is_plain);
        }
        let rows = |amount| (step(amount) + 1).saturating_sub(floor);
        let mut ending = vec![0; rows(gauge.amounts.iter().copied().max().unwrap_or(0)) + 1];
        gauge.at_least.resize_with(ending.len() - 1, Bits::default);
        for (index, amounts) in gauge.amounts.chunks(64).enumerate().rev() {
            amounts.iter().enumerate().for_each(|(bit, &amount)| ending[rows(amount)] |= 1 << bit);
            let mut word = 0;
            for (row, ending) in gauge.at_least.iter_mut().zip(&mut ending[1..]).rev() {
                word |= std::mem::take(ending);
                row.insert_word(index, word);
            }
        }
        gauge
    }

    fn update(&mut self, position: Position, free: &Resources) {
        let (amount, is_plain) = self.measure(free);
        self.set(position, amount);
        self.plain.set(position, is_plain);
    }

    #[inline]
    fn set(&mut self, position: Position, amount: u64) {
        if position >= self.amounts.len() {
            self.amounts.resize(position + 1, 0);
        }
        let rows = |amount| (step(amount) + 1).saturating_sub(self.floor);
        let (old, new) =
            (rows(std::mem::replace(&mut self.amounts[position], amount)), rows(amount));
        if new == old {
            return;
        }
        if new > self.at_least.len() {
            self.at_least.resize_with(new, Bits::default);
        }
        self.at_least[old.min(new)..old.max(new)]
            .iter_mut()
            .for_each(|r| r.set(position, new > old));
    }
}

/// Each part is built when a request first needs it, so offers alone pay nothing for it.
#[derive(Default)]
pub(crate) struct FreeIndex {
    gauges: Vec<AmountIndex>,
    by_load: Option<Loads>,
    /// The agents whose ledgers lag behind the gauges, as a list and as a set.
    lagging: Vec<Position>,
    lags: Bits,
}

impl FreeIndex {
    /// Tasks do not get revocable resources, volumes, or disks that come only whole.
    pub fn serves(item: &Resource) -> bool {
        !item.is_revocable() && !item.is_indivisible()
    }

    #[inline]
    pub fn gauge(&self, name: &Name) -> &AmountIndex {
        self.gauges.iter().find(|gauge| gauge.name == *name).expect("the round gauged every ask")
    }

    /// Catches up with the fleet, and with the smallest ask of each name that is waiting.
    pub fn sync<'a>(&mut self, fleet: &mut Pages, asks: impl Iterator<Item = (&'a Name, Amount)>) {
        let asks: Vec<_> = asks.map(|(name, least)| (name, AmountIndex::step(least))).collect();
        // A few gauges outlive their requests, since the same names are soon asked for again.
        let has_spare_room = self.gauges.len() <= asks.len() + 8;
        self.gauges.retain(|gauge| match asks.iter().find(|ask| *ask.0 == gauge.name) {
            Some(&(_, least)) => least >= gauge.floor,
            None => has_spare_room,
        });
        for page in 0..fleet.pages.len() {
            let start = fleet.start_of(page);
            fleet.pages[page].drain_changed(|index, ledger| {
                self.gauges.iter_mut().for_each(|g| g.update(start + index, &ledger.free()))
            });
        }
        for (name, least) in asks {
            if self.gauges.iter().all(|gauge| gauge.name != *name) {
                let floor = (least >> STEP_BITS << STEP_BITS).max(1);
                self.gauges.push(AmountIndex::new(name.clone(), floor, fleet));
            }
        }
    }

    pub fn update(&mut self, position: Position, free: &Resources) {
        self.gauges.iter_mut().for_each(|gauge| gauge.update(position, free));
    }

    /// Takes `taken` out of what is free on an agent.
    #[inline]
    pub fn take(&mut self, fleet: &mut Pages, position: Position, taken: &Resources) {
        let mut is_plain = true;
        for item in taken {
            let gauge = self.gauges.iter_mut().find(|gauge| gauge.name == item.kind.name);
            match (gauge, &item.value) {
                (Some(gauge), Value::Scalar(amount)) if gauge.is_plain(position) => {
                    gauge
                        .set(position, gauge.amount(position).saturating_sub(amount.thousandths()));
                    if !self.lags.get(position) {
                        self.lags.insert(position);
                        self.lagging.push(position);
                    }
                }
                _ => is_plain = false,
            }
        }
        if !is_plain {
            self.take_exactly(fleet, position, taken);
        }
    }

    #[inline(never)]
    fn take_exactly(&mut self, fleet: &mut Pages, position: Position, taken: &Resources) {
        fleet.edit_free(position, |free| {
            free.subtract(taken);
            for gauge in self.gauges.iter_mut().filter(|gauge| !gauge.is_plain(position)) {
                gauge.set(position, gauge.measure(free).0);
            }
        });
    }

    /// Brings the ledgers down to the gauges, in one step an agent however many tasks it was given.
    pub fn settle(&mut self, fleet: &mut Pages) {
        for position in self.lagging.drain(..) {
            self.lags.remove(position);
            let left = |item: &Resource| {
                let gauge = self.gauges.iter().find(|gauge| gauge.counts(item))?;
                gauge.is_plain(position).then(|| Quantity::from_thousandths(gauge.amount(position)))
            };
            fleet.edit_free(position, |free| free.set_scalars(left));
        }
    }

    pub fn index_loads(&mut self, loads: impl Iterator<Item = (Position, usize)>) {
        if self.by_load.is_none() {
            self.by_load = Some(Loads::default());
            loads.for_each(|(position, load)| self.move_load(position, None, Some(load)));
        }
    }

    #[inline]
    pub fn move_load(&mut self, position: Position, from: Option<usize>, to: Option<usize>) {
        self.by_load.iter_mut().for_each(|loads| loads.shift(position, from, to));
    }

    /// Each number of tasks from `least` up, with the agents that run that many.
    #[inline]
    pub fn loads(&self, least: usize) -> &[Level] {
        self.by_load.as_ref().map_or(&[], |loads| loads.from(least))
    }

    /// Whether the index agrees with an agent that runs `load` tasks and, unless it has changed
    /// since the last [`sync`](Self::sync), has `free`.
    pub fn agrees(&self, position: Position, free: Option<&Resources>, load: usize) -> bool {
        let reads_true = |gauge: &AmountIndex| {
            let amount = gauge.amount(position);
            let mut rows = gauge.at_least.iter().zip(gauge.floor..);
            let measured = free.map(|free| gauge.measure(free));
            measured.is_none_or(|(is, plain)| is == amount && (plain || !gauge.is_plain(position)))
                && rows.all(|(row, least)| row.get(position) == (step(amount) >= least))
        };
        self.lagging.is_empty()
            && self.gauges.iter().all(reads_true)
            && self.by_load.iter().all(|l| l.agrees(position, load))
    }
}
