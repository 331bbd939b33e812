//! `spread_over`: balancing a request's tasks over the values of attributes.
//!
//! The agents that fit are ranked first by how many of the request's tasks run under their value of
//! each attribute, nested in order, and only then by the strategy. Only the groups that have tasks
//! are counted, so the cost follows the request and not the number of groups.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::finder::{Choice, Finder};
use crate::Strategy;
use crate::cluster::{Bits, GroupId, Groups, Intersection, Levels, Position};
use crate::placement::model::RequestState;

/// The agents by how many of the request's tasks are in their group, at one depth.
#[derive(Clone, Default)]
struct Counts {
    /// The agents whose group has any.
    counted: Bits,
    levels: Levels,
}

impl Counts {
    fn raise(&mut self, words: &[(usize, u64)], size: usize, tasks: &mut usize) {
        if *tasks == 0 {
            words.iter().rev().for_each(|&(at, word)| self.counted.insert_word(at, word));
        }
        self.levels.shift_words(words, size, (*tasks > 0).then_some(*tasks), Some(*tasks + 1));
        *tasks += 1;
    }
}

#[derive(Clone, Default)]
pub(super) struct Balance {
    /// The grouping is looked up once there is a task to count.
    groups: Option<Arc<Groups>>,
    in_group: FxHashMap<GroupId, usize>,
    on_agent: FxHashMap<Position, usize>,
    /// One entry for each attribute. Under `spread`, one more has the tasks on each agent.
    depths: Vec<Counts>,
    /// The tasks that are not counted yet. It is `None` before the first search.
    uncounted: Option<Vec<Position>>,
}

impl Finder<'_> {
    pub(super) fn balanced(
        &self,
        agents: &Intersection<'_>,
        request: &RequestState,
        balance: &mut Balance,
    ) -> Option<Choice> {
        if agents.is_empty() {
            return None;
        }
        let attributes = &request.progress().spec.request.spread_over;
        let is_spread = self.strategy() == Strategy::Spread;
        let Balance { groups, in_group, on_agent, depths, uncounted } = balance;
        let uncounted = uncounted.get_or_insert_with(|| self.hosts().collect());
        for position in uncounted.drain(..) {
            let groups = groups.get_or_insert_with(|| self.trial.scene.cluster.groups(attributes));
            depths.resize_with(attributes.len() + usize::from(is_spread), Counts::default);
            let (by_group, by_agent) = depths.split_at_mut(attributes.len());
            for (counts, id) in by_group.iter_mut().rev().zip(groups.path(position)) {
                let group = groups.get(id);
                counts.raise(group.agents.words(), group.size, in_group.entry(id).or_default());
            }
            if let [counts] = by_agent {
                let word = (position / 64, 1 << (position % 64));
                counts.raise(&[word], 1, on_agent.entry(position).or_default());
            }
        }
        self.emptiest(agents, depths).inspect(|found| uncounted.push(found.0))
    }

    /// Tries the counts at the first depth in rising order, and under each of them the other depths.
    fn emptiest<'b>(&self, agents: &Intersection<'b>, depths: &'b [Counts]) -> Option<Choice> {
        let Some((counts, deeper)) = depths.split_first() else {
            return match self.strategy() {
                Strategy::FirstFit => agents.find_map(0, |position| self.try_agent(position)),
                Strategy::Pack => self.pack(agents, &mut None),
                Strategy::Spread => self.least_loaded(agents),
                Strategy::LeastWaste => self.least_waste(agents, &mut None, &mut None),
            };
        };
        let with_tasks = counts.levels.from(0).iter().map(|level| agents.with(&level.agents));
        let tiers = std::iter::once(agents.without(&counts.counted)).chain(with_tasks);
        tiers.filter(|tier| !tier.is_empty()).find_map(|tier| self.emptiest(&tier, deeper))
    }
}
