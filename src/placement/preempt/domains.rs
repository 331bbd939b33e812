//! Victims for a gang that must lie in one domain.
//!
//! Each domain is a search of its own, so only the likeliest are tried: those where the least
//! harmful tasks run, and those that lack the least. The others are tried only if those fail.

use rustc_hash::FxHashSet;

use super::VictimCache;
use super::agents::Walk;
use super::rules::Judge;
use super::victims::{Found, Search};
use crate::cluster::GroupId;
use crate::placement::classes::ClassId;
use crate::placement::plan::Job;

/// So many domains of each kind that can be cleared are compared.
const COMPARED: usize = 4;

impl Search<'_> {
    pub fn run_in_domains(&self, class: ClassId, cache: &mut VictimCache) -> Option<Found> {
        let (state, job) = (self.judge.state, self.job);
        let (groups, depth) = (state.domains(), job.key.topology?.required);
        let counts = self.now().domain_counts(job, 0, &groups);
        let mut by_room = state.allowed_domains(job, &groups);
        by_room.retain(|&domain| groups.get(domain).size > 0);
        by_room.sort_by_key(|&domain| {
            (std::cmp::Reverse(counts.of(domain)), groups.get(domain).first())
        });
        let mut untried: FxHashSet<GroupId> = by_room.iter().copied().collect();

        let mut walk = Walk::over(self, self.rivals.keys().copied());
        let host = |task| state.cluster[state.placer.tasks[task].agent].position;
        let mut by_harm = std::iter::from_fn(|| walk.next(self))
            .map(|rank| groups.ancestor(host(rank.task()), depth));
        let mut found = Vec::new();
        for domains in [&mut by_room.into_iter() as &mut dyn Iterator<Item = GroupId>, &mut by_harm]
        {
            let enough = found.len() + COMPARED;
            while found.len() < enough
                && !untried.is_empty()
                && let Some(domain) = domains.next()
            {
                if untried.remove(&domain) {
                    let agents = groups.get(domain).agents();
                    let job = Job { only_on: Some(&agents), ..job.clone() };
                    let judge = Judge { outlook: state.fairness.outlook(), ..self.judge };
                    found.extend(
                        Search::new(judge, &job, self.rivals, self.caches).run(class, cache),
                    );
                }
            }
        }
        found.into_iter().min_by_key(|found| found.harm)
    }
}
