//! Victims for a gang that must lie in one domain.
//!
//! Each domain is a search of its own, so only the likeliest are tried: those where the least
//! harmful tasks run, and those that lack the least. The others are tried only if those fail.

use rustc_hash::FxHashSet;

use super::agents::Walk;
use super::victims::Search;
use super::{Proposal, VictimCache};
use crate::cluster::GroupId;
use crate::placement::plan::{Job, allowed_domains, domain_counts};

/// So many domains of each kind that can be cleared are compared.
const COMPARED: usize = 4;

impl Search<'_> {
    pub fn run_in_domains(&self, depth: usize, cache: &mut VictimCache) -> Option<Proposal> {
        let (scene, job) = (self.judge.scene, self.job);
        let groups = scene.domains();
        let counts = domain_counts(&self.now(), job, 0, &groups);
        let mut by_room = allowed_domains(scene, job, &groups);
        by_room.retain(|&domain| groups.get(domain).size > 0);
        by_room.sort_by_key(|&domain| {
            (std::cmp::Reverse(counts.of(domain)), groups.get(domain).first())
        });
        let mut untried: FxHashSet<GroupId> = by_room.iter().copied().collect();

        let mut walk = Walk::over(self, self.rivals.keys().copied());
        let mut by_harm = std::iter::from_fn(|| walk.next(self))
            .map(|rank| groups.ancestor(scene.position_of(rank.task()), depth));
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
                    found.extend(
                        Search::new(self.context, self.judge.clone(), &job, self.rivals)
                            .run(None, cache),
                    );
                }
            }
        }
        found.into_iter().min_by_key(|found| found.harm)
    }
}
