//! Victims for a gang that must lie in one domain, or would like to.
//!
//! Each domain is a search of its own, so only the likeliest are tried: those where the least
//! harmful tasks run, and those that lack the least.

use rustc_hash::FxHashSet;

use super::victims::Search;
use super::walk::Walk;
use super::{Proposal, RoomKey, VictimCache};
use crate::cluster::GroupId;
use crate::placement::plan::{Job, allowed_domains, domain_counts};

/// So many domains of each kind that can be cleared are compared.
const COMPARED: usize = 4;

impl Search<'_> {
    /// What is learned of coming room is kept in the cache if the batch has a `shared` key.
    pub fn run(&self, shared: Option<RoomKey>, cache: &mut VictimCache) -> Option<Proposal> {
        let (scene, job) = (self.judge.scene, self.job);
        let found = match job.key.required_depth() {
            Some(depth) => {
                let domains = allowed_domains(scene, job, &scene.domains());
                self.run_in_domains(depth, domains, usize::MAX, cache)
            }
            None => self.run_within(job, shared, cache),
        }?;
        let is_scattered = !job.key.joins_gang && found.harm.is_some_and(|harm| harm.domains > 1);
        let together = self.preferred_depth().filter(|_| is_scattered).and_then(|depth| {
            self.run_in_domains(depth, scene.domains().at_depth(depth).to_vec(), COMPARED, cache)
        });
        [found].into_iter().chain(together).min_by_key(|found| found.harm)
    }

    /// The best of some `domains` at a depth. It gives up on a kind after so many `failures`.
    fn run_in_domains(
        &self,
        depth: usize,
        mut domains: Vec<GroupId>,
        failures: usize,
        cache: &mut VictimCache,
    ) -> Option<Proposal> {
        let (scene, job) = (self.judge.scene, self.job);
        let groups = scene.domains();
        let counts = domain_counts(&self.now(), job, 0, &groups);
        domains.retain(|&domain| groups.get(domain).size > 0);
        domains.sort_by_key(|&domain| {
            (std::cmp::Reverse(counts.of(domain)), groups.get(domain).first())
        });
        let mut untried: FxHashSet<GroupId> = domains.iter().copied().collect();

        let mut walk = Walk::over(scene, self.rivals.keys().copied(), &self.names_by_size(0));
        let mut by_harm = std::iter::from_fn(|| walk.next(self))
            .map(|task| groups.ancestor(scene.position_of(task), depth));
        let mut found = Vec::new();
        for kind in [&mut domains.into_iter() as &mut dyn Iterator<Item = GroupId>, &mut by_harm] {
            let (enough, mut failed) = (found.len() + COMPARED, 0);
            while found.len() < enough
                && failed < failures
                && !untried.is_empty()
                && let Some(domain) = kind.next()
            {
                if untried.remove(&domain) {
                    let agents = groups.get(domain).agents();
                    let job = Job { only_on: Some(&agents), ..job.clone() };
                    let proposal = self.run_within(&job, None, cache);
                    failed += usize::from(proposal.is_none());
                    found.extend(proposal);
                }
            }
        }
        found.into_iter().min_by_key(|found| found.harm)
    }
}
