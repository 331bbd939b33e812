//! Victims for a gang that must lie in one domain, or would like to.
//!
//! Each domain is a search of its own, so only the likeliest are tried: those where the least
//! harmful tasks run, and those that lack the least.

use std::cell::OnceCell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Proposal;
use super::prospects::Prospects;
use super::rivals::COMPARED_RIVALS;
use super::rules::Mode;
use super::victims::Search;
use super::walk::Walk;
use crate::cluster::GroupId;
use crate::placement::plan::{Job, allowed_domains, keep_likely};

/// So many domains of each kind that can be cleared are compared, unless one is good enough.
const COMPARED: usize = 4;

/// If the rivals may have more units than this, prospects are worked out only once a domain has failed.
const FEW_UNITS: usize = 8192;

impl Search<'_> {
    pub fn run(&self) -> Option<Proposal> {
        let (scene, job) = (self.judge.scene, self.job);
        let is_limited = self.may_get_within_quota().then(|| !self.passed_limits().is_empty())?;
        let among = Among { search: self, is_limited, prospects: OnceCell::new() };
        let found = match job.key.required_depth() {
            Some(depth) => {
                among.best(depth, allowed_domains(scene, job, &scene.domains()), usize::MAX)
            }
            None => self.run_within(job, None, is_limited),
        }?;
        let is_scattered = !job.key.joins_gang && found.harm.is_some_and(|harm| harm.domains > 1);
        let together = self.preferred_depth().filter(|_| is_scattered);
        let together = together.and_then(|depth| {
            among.best(depth, scene.domains().at_depth(depth).to_vec(), COMPARED)
        });
        [found].into_iter().chain(together).min_by_key(|found| found.harm)
    }
}

/// What the searches in several domains have in common.
struct Among<'s, 'a> {
    search: &'s Search<'a>,
    is_limited: bool,
    prospects: OnceCell<Prospects>,
}

impl Among<'_, '_> {
    fn has_few_units(&self) -> bool {
        let (rivals, candidates) = (self.search.rivals, self.search.judge.scene.model.tasks());
        let units = |rivals: &[_]| {
            rivals.iter().map(|rival| candidates.candidates()[rival].units()).sum::<usize>()
        };
        let first = rivals.first(COMPARED_RIVALS);
        candidates.units() <= FEW_UNITS
            || (first.len() < COMPARED_RIVALS && units(first) <= FEW_UNITS)
    }

    /// The best of some `domains` at a depth. It gives up on a kind after so many `failures`.
    fn best(&self, depth: usize, mut domains: Vec<GroupId>, failures: usize) -> Option<Proposal> {
        let (search, scene, job) = (self.search, self.search.judge.scene, self.search.job);
        let groups = scene.domains();
        let gains =
            || self.prospects.get_or_init(|| Prospects::of(search)).by_domain(&groups, depth);
        let may_fit = |gains: &FxHashMap<GroupId, u64>, domain, free| {
            free + gains.get(&domain).unwrap_or(&0) >= job.key.demands[0].tasks
        };
        domains.retain(|&domain| groups.get(domain).has_any_of(job.masks[0]));
        let known = (self.prospects.get().is_some() || self.has_few_units()).then(gains);
        let counts = keep_likely(&mut domains, &search.now(), (job, 0), &groups, |domain, free| {
            known.as_ref().is_none_or(|gains| may_fit(gains, domain, free))
        });
        domains.first()?;
        domains.sort_by_cached_key(|&domain| {
            (std::cmp::Reverse(counts.of(domain)), groups.get(domain).first())
        });
        let mut untried: FxHashSet<GroupId> = domains.iter().copied().collect();

        let mut walk = None;
        let start = || {
            Walk::over(
                scene,
                if search.judge.mode == Mode::Priority {
                    search.rivals.all()
                } else {
                    search.rivals.first(COMPARED_RIVALS)
                },
                &search.names_by_size(0),
            )
            .only_on(job.masks[0])
        };
        let mut by_harm = std::iter::from_fn(|| walk.get_or_insert_with(start).next(search))
            .map(|task| groups.ancestor(scene.position_of(task), depth));
        let is_good_enough = |found: &Proposal| {
            let needs = job.key.totals.iter().map(|(name, need)| (name, *need));
            found.harm.is_some_and(|harm| search.is_good_enough(harm, needs))
        };
        let mut found = Vec::new();
        for kind in [&mut domains.into_iter() as &mut dyn Iterator<Item = GroupId>, &mut by_harm] {
            let (enough, mut failed) = (found.len() + COMPARED, 0);
            while found.len() < enough
                && failed < failures
                && !untried.is_empty()
                && !found.last().is_some_and(is_good_enough)
                && let Some(domain) = kind.next()
            {
                if untried.remove(&domain) {
                    let agents = groups.get(domain).agents();
                    let job = Job { only_on: Some(&agents), ..job.clone() };
                    let proposal = search.run_within(&job, self.prospects.get(), self.is_limited);
                    if proposal.is_none() && self.prospects.get().is_none() {
                        let gains = gains();
                        untried.retain(|&domain| may_fit(&gains, domain, counts.of(domain)));
                    }
                    failed += usize::from(proposal.is_none());
                    found.extend(proposal);
                }
            }
        }
        found.into_iter().min_by_key(|found| found.harm)
    }
}
