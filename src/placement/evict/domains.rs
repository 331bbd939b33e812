//! Victims for a gang that must lie in one domain, or would like to.
//!
//! Each domain is a search of its own, so only the likeliest are tried: those where the least
//! harmful tasks run, and those that lack the least.

use std::cell::OnceCell;

use rustc_hash::FxHashSet;

use super::prospects::Prospects;
use super::victims::Search;
use super::walk::Walk;
use super::{Proposal, VictimCache};
use crate::api::Rank;
use crate::cluster::GroupId;
use crate::placement::model::Candidates;
use crate::placement::plan::{Job, allowed_domains, domain_counts};

/// So many domains of each kind that can be cleared are compared.
const COMPARED: usize = 4;

/// If the rivals have more units than this, prospects are worked out only once a domain has failed.
const FEW_UNITS: usize = 8192;

impl Search<'_> {
    /// What is learned of coming room is kept in the cache if the batch has a rank that is `shared` with others.
    pub fn run(&self, shared: Option<Rank>, cache: &mut VictimCache) -> Option<Proposal> {
        let (scene, job) = (self.judge.scene, self.job);
        let prospects = OnceCell::new();
        let found = match job.key.required_depth() {
            Some(depth) => {
                let domains = allowed_domains(scene, job, &scene.domains());
                self.run_in_domains(depth, domains, usize::MAX, &prospects, cache)
            }
            None => self.run_within(job, None, shared, cache),
        }?;
        let is_scattered = !job.key.joins_gang && found.harm.is_some_and(|harm| harm.domains > 1);
        let together = self.preferred_depth().filter(|_| is_scattered).and_then(|depth| {
            self.run_in_domains(
                depth,
                scene.domains().at_depth(depth).to_vec(),
                COMPARED,
                &prospects,
                cache,
            )
        });
        [found].into_iter().chain(together).min_by_key(|found| found.harm)
    }

    /// The best of some `domains` at a depth. It gives up on a kind after so many `failures`.
    fn run_in_domains(
        &self,
        depth: usize,
        mut domains: Vec<GroupId>,
        failures: usize,
        prospects: &OnceCell<Prospects>,
        cache: &mut VictimCache,
    ) -> Option<Proposal> {
        let (scene, job) = (self.judge.scene, self.job);
        let groups = scene.domains();
        let counts = domain_counts(&self.now(), job, 0, &groups);
        domains.retain(|&domain| groups.get(domain).size > 0);
        let rule_out = |untried: &mut FxHashSet<GroupId>| {
            let more = prospects.get_or_init(|| Prospects::of(self)).by_domain(&groups, depth);
            untried.retain(|&at| counts.of(at) + more[at as usize] >= job.key.demands[0].tasks);
        };
        let mut untried: FxHashSet<GroupId> = domains.iter().copied().collect();
        let units =
            self.rivals.keys().filter_map(|rival| scene.model.tasks().candidates().get(rival));
        if prospects.get().is_some() || units.map(Candidates::units).sum::<usize>() <= FEW_UNITS {
            rule_out(&mut untried);
        }
        domains.retain(|domain| untried.contains(domain));
        domains.first()?;
        domains.sort_by_key(|&domain| {
            (std::cmp::Reverse(counts.of(domain)), groups.get(domain).first())
        });

        let mut walk = None;
        let start = || Walk::over(scene, self.rivals.keys().copied(), &self.names_by_size(0));
        let mut by_harm = std::iter::from_fn(|| walk.get_or_insert_with(start).next(self))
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
                    let proposal = self.run_within(&job, prospects.get(), None, cache);
                    if proposal.is_none() && prospects.get().is_none() {
                        rule_out(&mut untried);
                    }
                    failed += usize::from(proposal.is_none());
                    found.extend(proposal);
                }
            }
        }
        found.into_iter().min_by_key(|found| found.harm)
    }
}
