//! Usage averaged over the past, with a half-life.
//!
//! While a node's usage stays the same, its average approaches that usage along a known curve. So a
//! node is written to only when the clock moves on after its usage has changed.

use std::collections::BTreeMap;
use std::f64::consts::LN_2;
use std::time::Duration;

use smallvec::SmallVec;

use super::order::View;
use super::usage::larger;
use super::{Fairness, Tree, Usage};
use crate::id::NodeId;
use crate::resources::{Quantities, Role};
use crate::time::Time;

/// One node's past.
#[derive(Clone, Default)]
pub(super) struct Past {
    since: Time,
    /// By dimension, in thousandths: the average at that time, and the usage from then on.
    amounts: SmallVec<[(f64, i64); 4]>,
}

#[derive(Clone)]
pub(super) struct History {
    half_life: Time,
    now: Time,
    /// The pasts of roles that have no node any more.
    departed: BTreeMap<Role, Past>,
    /// Those that have faded are dropped once there are so many.
    weed_at: usize,
}

impl History {
    pub fn new(half_life: Duration) -> Self {
        let half_life = Time::default().after(half_life);
        Self { half_life, now: Time::default(), departed: BTreeMap::new(), weed_at: 64 }
    }

    fn averages(&self, past: &Past) -> impl Iterator<Item = f64> {
        self.averages_since(past.since, &past.amounts)
    }

    #[inline]
    fn averages_since(&self, since: Time, amounts: &[(f64, i64)]) -> impl Iterator<Item = f64> {
        let weight = libm::exp2(-((self.now.0 - since.0) as f64) / self.half_life.0 as f64);
        amounts
            .iter()
            .map(move |&(average, usage)| usage as f64 + (average - usage as f64) * weight)
    }

    /// Notes that the usage is `usage` from now on.
    fn follow(&self, past: &mut Past, usage: &Usage) {
        let dimensions = usage.dimensions().max(past.amounts.len());
        past.amounts.resize(dimensions, (0.0, 0));
        if (0..dimensions).any(|dimension| past.amounts[dimension].1 != usage.both(dimension)) {
            let amounts = self
                .averages(past)
                .enumerate()
                .map(|(dimension, average)| (average, usage.both(dimension)));
            *past = Past { amounts: amounts.collect(), since: self.now };
        }
    }

    fn has_faded(&self, past: &Past) -> bool {
        self.averages(past).all(|average| average < 0.5)
    }
}

impl Tree {
    /// Moves the clock on, at a cost that follows the nodes whose usage has changed.
    pub fn advance_to(&mut self, now: Time) {
        let Some(history) = &mut self.history else {
            // Only roles have meters. A member keeps its mark, so that its next change costs nothing.
            for node in self.unsettled.drain(..) {
                self.nodes[node].stale &= !(View::HISTORY * u8::from(!self.nodes[node].is_member));
            }
            return;
        };
        if history.now == now {
            return;
        }
        for node in self.unsettled.drain(..) {
            self.nodes[node].stale &= !View::HISTORY;
            history.follow(self.labels[node].past.get_or_insert_default(), &self.nodes[node].usage);
        }
        history.now = now;
        self.all_stale |= View::Placement.bit();
    }

    /// Changes the half-life from `now` on. History that begins then begins with no usage.
    pub(super) fn set_half_life(&mut self, half_life: Option<Duration>, now: Time) {
        let new = half_life.map(|half_life| History { now, ..History::new(half_life) });
        match (&mut self.history, new) {
            (Some(old), Some(new)) if old.half_life == new.half_life => {}
            (Some(old), Some(new)) => {
                let mut departed = std::mem::take(&mut old.departed);
                let pasts = self.labels.iter_mut().filter_map(|label| label.past.as_deref_mut());
                for past in pasts.chain(departed.values_mut()) {
                    let amounts =
                        old.averages(past).zip(past.amounts.iter().map(|amounts| amounts.1));
                    *past = Past { amounts: amounts.collect(), since: now };
                }
                (old.departed, old.half_life) = (departed, new.half_life);
            }
            (_, new) => {
                self.labels.iter_mut().for_each(|label| label.past = None);
                self.history = new;
                self.unsettled.clear();
                self.nodes.iter_mut().for_each(|node| node.stale &= !View::HISTORY);
                (0..self.nodes.len() as u32).for_each(|node| self.touch(NodeId(node)));
            }
        }
    }

    /// Follows the move of a role, for the roles beneath it that have no node any more.
    pub(super) fn move_departed(&mut self, from: &Role, to: &Role) {
        if let Some(history) = &mut self.history {
            let mut departed = std::mem::take(&mut history.departed);
            departed.retain(|_, past| !history.has_faded(past));
            history.departed =
                departed.into_iter().map(|(r, past)| (r.moved(from, to), past)).collect();
        }
    }

    /// A node's average usage by dimension, in thousandths, if history is kept.
    #[inline]
    pub(super) fn averages(&self, node: NodeId) -> Option<impl Iterator<Item = f64>> {
        let history = self.history.as_ref()?;
        let past = self.labels[node].past.as_deref();
        let (since, amounts) =
            past.map_or((history.now, &[][..]), |past| (past.since, &past.amounts));
        Some(history.averages_since(since, amounts))
    }

    /// Until when no two shares with history can make up a `difference`, if all usage stays as it is.
    pub fn steady_until(&self, difference: f64) -> Time {
        let Some(history) = &self.history else { return Time::NEVER };
        // Half of a share is its average. That closes in on the usage ever more slowly, and is rounded.
        let (mut gap, mut rounding, totals) = (0.0, 0.0, self.divisors[1].all());
        for (node, label) in self.nodes.iter().zip(&self.labels) {
            let mut averages = label.past.iter().flat_map(|past| history.averages(past));
            for (dimension, total) in totals.iter().enumerate() {
                let distance = averages.next().unwrap_or(0.0) - node.usage.both(dimension) as f64;
                gap = larger(distance.abs() / total / node.weight, gap);
                rounding = larger(2.0 / total / node.weight, rounding);
            }
        }
        let half_lives = (difference - rounding).max(0.0) / gap.max(f64::MIN_POSITIVE) / LN_2;
        Time(history.now.0.saturating_add((half_lives * history.half_life.0 as f64) as u64))
    }

    /// Turns a node's `usage` into the mean of that and its average.
    pub(super) fn blend_history(&self, node: NodeId, usage: &mut Usage) {
        let Some(mut averages) = self.averages(node) else { return };
        let known = self.labels[node].past.as_ref().map_or(0, |past| past.amounts.len());
        for dimension in 0..usage.dimensions().max(known) {
            let average = averages.next().unwrap_or(0.0).round() as i64;
            usage.suppose_thousandths(dimension, (average - usage.both(dimension)).div_euclid(2));
        }
    }

    /// Keeps the past of a role whose node is about to go.
    pub(super) fn keep_past(&mut self, node: NodeId) {
        let (role, past) = (self.role(node).clone(), self.labels[node].past.take());
        let (Some(history), Some(mut past)) = (&mut self.history, past) else { return };
        history.follow(&mut past, &Usage::default());
        history.departed.insert(role, *past);
        if history.departed.len() >= history.weed_at {
            let mut departed = std::mem::take(&mut history.departed);
            departed.retain(|_, past| !history.has_faded(past));
            (history.weed_at, history.departed) = (2 * departed.len() + 64, departed);
        }
    }

    /// Gives a role's new node the past that the role had, unless that has faded.
    pub(super) fn resume_past(&mut self, node: NodeId, role: &Role) {
        if let Some(history) = &mut self.history {
            let past = history.departed.remove(role);
            self.labels[node].past = past.filter(|past| !history.has_faded(past)).map(Box::new);
        }
    }

    /// Forgets the past of a dimension that is about to stand for another name.
    pub(super) fn forget_past_of(&mut self, dimension: usize) {
        let Some(history) = &mut self.history else { return };
        let pasts = self.labels.iter_mut().filter_map(|label| label.past.as_deref_mut());
        for past in pasts.chain(history.departed.values_mut()) {
            past.amounts.get_mut(dimension).into_iter().for_each(|amounts| *amounts = (0.0, 0));
        }
    }

    /// The roles that have no node, and whose past has not faded.
    pub fn departed_roles(&self) -> impl Iterator<Item = &Role> {
        let histories = self.history.iter();
        histories.flat_map(|history| {
            history.departed.iter().filter(|entry| !history.has_faded(entry.1)).map(|entry| entry.0)
        })
    }
}

impl Fairness {
    fn average_of<'a>(&self, pasts: impl Iterator<Item = &'a Past>) -> Option<Quantities> {
        let (history, mut sum) = (self.tree.history.as_ref()?, Usage::default());
        for (dimension, average) in pasts.flat_map(|past| history.averages(past).enumerate()) {
            sum.suppose_thousandths(
                dimension,
                (average.round() as i64).min((1 << 61) - sum.both(dimension)),
            );
        }
        Some(self.quantities(&sum))
    }

    /// The average usage of some members together, if history is kept.
    pub fn average_of_members(&self, members: impl Iterator<Item = NodeId>) -> Option<Quantities> {
        self.average_of(members.filter_map(|member| self.tree.labels[member].past.as_deref()))
    }

    /// The same for a role and all beneath it.
    pub fn average_of_role(&self, role: &Role) -> Option<Quantities> {
        let present =
            self.tree.node_of(role).and_then(|node| self.tree.labels[node].past.as_deref());
        self.average_of(present.or(self.tree.history.as_ref()?.departed.get(role)).into_iter())
    }
}

#[cfg(feature = "snapshot")]
pub(crate) mod saved {
    use std::collections::BTreeSet;

    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::error::{Result, expect};
    use crate::resources::{Name, Resource, Resources};

    /// A past by name, since dimensions are numbered afresh on restoring.
    #[derive(Serialize, Deserialize)]
    pub(crate) struct SavedPast(Time, BTreeMap<String, (f64, i64)>);

    /// The past of each role, and of its dot.
    pub(crate) type SavedPasts = BTreeMap<Role, [Option<SavedPast>; 2]>;

    impl Fairness {
        /// A past in which nothing was used is the same as none, and is left out.
        fn save_past(&self, past: &Past) -> Option<SavedPast> {
            let named = self.dimensions.iter().filter_map(|(dimension, name)| {
                let amounts =
                    past.amounts.get(dimension).filter(|amounts| **amounts != (0.0, 0))?;
                Some((name.to_string(), *amounts))
            });
            Some(SavedPast(past.since, named.collect())).filter(|past| !past.1.is_empty())
        }

        pub fn saved_past(&self, node: NodeId) -> Option<SavedPast> {
            self.save_past(self.tree.labels[node].past.as_ref()?)
        }

        pub fn saved_pasts(&self) -> SavedPasts {
            let Some(history) = &self.tree.history else { return SavedPasts::new() };
            let of_role = |(role, node): (&Role, _)| {
                (
                    role.clone(),
                    [Some(node), self.tree.dot_of(role)].map(|node| self.saved_past(node?)),
                )
            };
            let departed = self
                .tree
                .departed_roles()
                .map(|role| (role.clone(), [self.save_past(&history.departed[role]), None]));
            self.tree.roles().map(of_role).chain(departed).collect()
        }

        fn read_past(&self, SavedPast(since, named): SavedPast) -> Result<Past> {
            let is_amount = |amount: f64| (0.0..=2f64.powi(62)).contains(&amount);
            let is_sane = named
                .values()
                .all(|&(average, usage)| is_amount(average) && is_amount(usage as f64));
            expect(
                is_sane && self.tree.history.as_ref().is_some_and(|history| since <= history.now),
                "a past usage",
            )?;
            let mut past = Past { since, amounts: SmallVec::new() };
            for (name, amounts) in named {
                if let Some(dimension) = self.dimensions.get(&Name::new(&name)?) {
                    past.amounts.resize(past.amounts.len().max(dimension + 1), (0.0, 0));
                    past.amounts[dimension] = amounts;
                }
            }
            Ok(past)
        }

        pub fn restore_past(&mut self, node: NodeId, saved: SavedPast) -> Result<()> {
            self.tree.labels[node].past = Some(Box::new(self.read_past(saved)?));
            self.tree.touch(node);
            Ok(())
        }

        pub fn restore_pasts(&mut self, pasts: SavedPasts) -> Result<()> {
            // A past may outlive the last agent that had one of its names.
            let names: BTreeSet<_> =
                pasts.values().flatten().flatten().flat_map(|past| past.1.keys()).collect();
            let units = names.into_iter().map(|name| Resource::scalar(name, 1));
            self.add_names_of_holding(&Resources::new(units.collect::<Result<Vec<_>>>()?)?)?;
            for (role, [own, of_dot]) in pasts {
                self.tree
                    .dot_of(&role)
                    .zip(of_dot)
                    .into_iter()
                    .try_for_each(|(dot, past)| self.restore_past(dot, past))?;
                match (self.tree.node_of(&role), own) {
                    (_, None) => {}
                    (Some(node), Some(past)) => self.restore_past(node, past)?,
                    (None, Some(past)) => {
                        let past = self.read_past(past)?;
                        self.tree.history.iter_mut().for_each(|history| {
                            _ = history.departed.insert(role.clone(), past.clone())
                        });
                    }
                }
            }
            Ok(())
        }
    }
}
