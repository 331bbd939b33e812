//! *Cells*: the agents that waste the same, and differ only in their free memory, by at most an eighth.
//!
//! More memory never adds waste. So no agent of a cell scores better than its roomiest would, and a search
//! goes through the cells in the order of that bound. It mostly ends at the first agent that it scores.
//!
//! A task that asks for more cpus or memory never wastes less. So tasks that are nearly alike share one order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::measure::{Idle, MOST_DEVICES, Measure, WHOLE, Waste};
use super::{Ask, Score, Scored};
use crate::cluster::{Bits, Position, SparseBits, step};

/// The orders of all shapes together list each cell no more often than this, on average.
const MOST_LISTINGS: usize = 128;

/// The orders and the log may be longer by so much, so that they seldom start over where cells are few.
const SPARE_CELLS: usize = 1024;
const SPARE_ENTRIES: usize = 256;

/// A task that may use at most one agent in so many gets no order of its own.
const FEW_AGENTS: usize = 16;
/// So many agents are scored one by one, even if there is an order.
const SCORED_ONE_BY_ONE: usize = 16;

/// The least `rank` of those of the `agents` where a task `fits`.
pub(super) fn best_of(
    agents: impl Iterator<Item = Position>,
    rank: impl Fn(Position) -> Option<Score>,
    fits: impl Fn(Position) -> bool,
) -> Option<Score> {
    let better = |best: Option<Score>, rank: Score| {
        Some(rank).filter(|&rank| best.is_none_or(|best| rank < best) && fits(rank.2)).or(best)
    };
    agents.filter_map(rank).fold(None, better)
}

/// An agent's waste and what is idle on it, with the [`step`] of its memory for the amount.
type Likeness = (Waste, Idle);

fn likeness(Scored { idle, waste }: &Scored) -> Likeness {
    (*waste, Idle { mem: step(idle.mem) as u64, ..idle.clone() })
}

/// The ask whose order a task uses: its cpus and memory go down to powers of two.
fn rounded_down([cpus, mem, devices]: Ask) -> Ask {
    let round = |amount: u64| amount.checked_ilog2().map_or(0, |log| 1 << log);
    [round(cpus), round(mem), devices]
}

#[derive(Clone)]
struct Cell {
    /// None of its agents has more memory than this.
    roomiest: Scored,
    agents: SparseBits,
    /// Where it last stands in the log.
    entry: usize,
}

#[derive(Clone, Copy)]
struct Logged {
    index: usize,
    /// The most of the device that one task could take there, unless the entry is out of date. So most cells need no
    /// visit.
    devices: Option<u64>,
}

impl Logged {
    fn of(index: usize, Cell { roomiest: Scored { idle, .. }, .. }: &Cell) -> Self {
        let hole = idle.holes.last().copied().unwrap_or(0);
        let devices = if idle.whole < MOST_DEVICES {
            idle.whole * u64::from(WHOLE) + u64::from(hole)
        } else {
            u64::MAX
        };
        Self { index, devices: Some(devices) }
    }
}

/// The cells that a shape may fit, each as a bound on its scores and its entry in the log.
#[derive(Clone, Default)]
struct Order {
    cells: BinaryHeap<Reverse<(Score, usize)>>,
    /// How much of the log it has taken in.
    read: usize,
}

#[derive(Clone, Default)]
pub(super) struct Cells {
    /// One with no agents is unused.
    cells: Vec<Cell>,
    unused: Vec<usize>,
    by_likeness: FxHashMap<Likeness, usize>,
    of_agent: Vec<Option<usize>>,
    /// A cell, for each time that one was made or its bounds fell.
    log: Vec<Logged>,
    orders: FxHashMap<Ask, Order>,
    listed: usize,
}

impl Cells {
    /// Moves an agent to the cell that it now belongs in.
    pub fn enter(&mut self, position: Position, scored: &Scored) {
        self.of_agent.resize(self.of_agent.len().max(position + 1), None);
        if let Some(index) = self.of_agent[position] {
            let cell = &mut self.cells[index];
            cell.agents.remove(position);
            if cell.agents.is_empty() {
                self.by_likeness.remove(&likeness(&cell.roomiest));
                self.unused.push(index);
                self.log[cell.entry].devices = None;
            }
        }
        let index = *self.by_likeness.entry(likeness(scored)).or_insert_with(|| {
            let new = Cell { roomiest: scored.clone(), agents: SparseBits::default(), entry: 0 };
            match self.unused.pop() {
                Some(index) => {
                    self.cells[index] = new;
                    index
                }
                None => {
                    self.cells.push(new);
                    self.cells.len() - 1
                }
            }
        });
        self.of_agent[position] = Some(index);
        let cell = &mut self.cells[index];
        let (is_new, is_first) = (cell.agents.is_empty(), position < cell.agents.first());
        cell.agents.insert(position);
        if is_first || scored.idle.mem > cell.roomiest.idle.mem {
            cell.roomiest.idle.mem = cell.roomiest.idle.mem.max(scored.idle.mem);
            if !is_new {
                self.log[cell.entry].devices = None;
            }
            cell.entry = self.log.len();
            self.log.push(Logged::of(index, cell));
        }
    }

    /// Drops the orders, and all of the log that is out of date.
    fn start_over(&mut self) {
        (self.orders, self.listed) = Default::default();
        self.log.clear();
        for (index, cell) in
            self.cells.iter_mut().enumerate().filter(|(_, cell)| !cell.agents.is_empty())
        {
            cell.entry = self.log.len();
            self.log.push(Logged::of(index, cell));
        }
    }

    /// All agents on which a task may have the same score as the [`best`](Self::best), unless that was found one by one.
    pub fn tied(&self, ask: Ask, (waste, idle, _): Score) -> Option<Bits> {
        let order =
            self.orders.get(&rounded_down(ask)).filter(|order| order.read == self.log.len())?;
        let mut agents = Bits::default();
        for &Reverse((bound, entry)) in &order.cells {
            if bound.0 <= waste && bound.1 == idle {
                self.cells[self.log[entry].index].agents.add_to(&mut agents);
            }
        }
        Some(agents)
    }

    /// The least `rank` for a task, of those of the `agents` where it `fits`.
    pub fn best(
        &mut self,
        (ask, measure): (Ask, &Measure),
        agents: &Bits,
        rank: impl Fn(Position) -> Option<Score>,
        fits: impl Fn(Position) -> bool,
    ) -> Option<Score> {
        let one_by_one = || best_of(agents.iter(), &rank, &fits);
        let (count, in_use, least) = (agents.count(), self.by_likeness.len(), rounded_down(ask));
        if self.listed > MOST_LISTINGS * (in_use + SPARE_CELLS)
            || self.log.len() > 2 * in_use + SPARE_ENTRIES
        {
            self.start_over();
        }
        // Where the agents are few, even a look at each cell costs more.
        let is_few = count < in_use && count < self.of_agent.len() / FEW_AGENTS;
        if count <= SCORED_ONE_BY_ONE || (is_few && !self.orders.contains_key(&least)) {
            return one_by_one();
        }
        let Self { cells, log, orders, listed, .. } = self;
        let current = |entry: usize| log[entry].devices.map(|_| &cells[log[entry].index]);
        let order = orders.entry(least).or_default();
        let (read, before) = (std::mem::replace(&mut order.read, log.len()), order.cells.len());
        let mut new = Vec::new();
        for (entry, logged) in (read..).zip(&log[read..]) {
            if logged.devices >= Some(ask[2]) {
                let cell = &cells[logged.index];
                new.extend(
                    cell.roomiest
                        .rank(cell.agents.first(), least, measure)
                        .map(|bound| Reverse((bound, entry))),
                );
            }
        }
        order.cells.extend(new);
        *listed += 1 + order.cells.len() - before;
        let (mut best, mut visited) = (None, Vec::new());
        while let Some(&Reverse((bound, entry))) = order.cells.peek()
            && best.is_none_or(|best| bound < best)
        {
            if visited.len() > count {
                best = one_by_one();
                break;
            }
            order.cells.pop();
            let Some(cell) = current(entry) else { continue };
            visited.push(Reverse(((bound.0, bound.1, cell.agents.first()), entry)));
            let mut usable = cell.agents.among(agents).peekable();
            let own_bound = usable.peek().and_then(|&at| cell.roomiest.rank(at, ask, measure));
            let Some((waste, idle, _)) = own_bound else { continue };
            for position in usable {
                if best.is_some_and(|best| best < (waste, idle, position)) {
                    break;
                }
                best = rank(position)
                    .filter(|&rank| best.is_none_or(|best| rank < best) && fits(position))
                    .or(best);
            }
        }
        order.cells.extend(visited);
        best
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn measure() -> Measure {
        let kinds = [(1000, 2000, 250), (2000, 4100, 500), (2000, 8000, 1000), (4000, 4200, 2000)];
        let current = kinds.map(|(cpus, mem, gpus)| {
            json!([{"cpus": cpus, "mem": mem, "device": ["gpu", gpus], "constraints": [[], []], "tolerates": []}, 5])
        });
        let mix = json!({"counts": [], "current": current, "seen": 0, "renewed_at": 0});
        Measure::of(&serde_json::from_value(mix).unwrap()).unwrap()
    }

    fn any_idle() -> impl Strategy<Value = Idle> {
        let mem = prop_oneof![5000..5300u64, 8200..9200u64];
        (1..3u64, mem, 0..3u64, any::<bool>()).prop_map(|(cpus, mem, whole, is_shared)| Idle {
            cpus: 4000 * cpus,
            mem,
            whole,
            holes: is_shared.then_some(500).into_iter().collect(),
            admitted: u128::MAX,
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn cells_find_what_scoring_every_agent_would(changes in vec((0..150usize, any_idle(), 0..3usize, 1..5usize), 600)) {
            let (measure, mut cells) = (measure(), Cells::default());
            let mut agents = vec![Scored::default(); 150];
            agents.iter().enumerate().for_each(|(position, scored)| cells.enter(position, scored));
            for (position, idle, shape, stride) in changes {
                agents[position] = Scored::new(idle, &measure);
                cells.enter(position, &agents[position]);
                let ask = [[1000, 1000, 250], [2000, 1050, 1000], [1000, 4500, 2000]][shape];
                let among: Bits = (0..150).step_by(stride).collect();
                let (rank, fits) = (|at: Position| agents[at].rank(at, ask, &measure), |at: Position| at % 7 != 3);
                let expected = among.iter().filter(|&at| fits(at)).filter_map(rank).min();
                prop_assert_eq!(cells.best((ask, &measure), &among, rank, fits), expected);
            }
        }
    }
}
