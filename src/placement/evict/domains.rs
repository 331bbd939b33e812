//! Victims for a gang that must lie in one domain, or would like to.
//!
//! Each domain is a search of its own, so only the likeliest are tried: those where the least
//! harmful tasks run, and those that lack the least.

use std::cell::OnceCell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Proposal;
use super::holdings::Holdings;
use super::misses::{FailedSearch, Miss};
use super::prospects::{LazyProspects, Prospects};
use super::rivals::COMPARED_RIVALS;
use super::rules::Mode;
use super::shortlist::Near;
use super::victims::Search;
use super::walk::Walk;
use crate::cluster::{EVERYTHING, GroupId};
use crate::placement::bookings::Spent;
use crate::placement::plan::Finder;
use crate::placement::plan::{Job, allowed_domains, keep_likely};

/// So many domains of each kind that can be cleared are compared, unless one is good enough.
const COMPARED: usize = 4;

/// If the rivals may have more units than this, prospects are worked out only once the search goes badly.
const FEW_UNITS: usize = 2048;

/// The same for a batch that may lie anywhere. That mostly finds victims at once among so many.
const FEW_UNITS_ANYWHERE: usize = 128;

impl Search<'_> {
    /// It may be known that victims could make room only `near`.
    pub fn run(
        mut self,
        holdings: &Holdings,
        near: Option<&Near>,
    ) -> Result<Proposal, FailedSearch> {
        let mut prospects = OnceCell::new();
        self.look(holdings, near, &prospects).ok_or_else(|| {
            let prospects = prospects.take();
            let has_no_agent = prospects.as_ref().is_some_and(Prospects::are_none)
                && self.tasks_with_room_now() == 0;
            FailedSearch {
                miss: if has_no_agent { Miss::NoAgent } else { Miss::NotFound },
                hosts: prospects.map(|prospects| prospects.near),
            }
        })
    }

    /// How many tasks of the main demand have room with no victim. It stops counting once all have.
    pub fn tasks_with_room_now(&self) -> u64 {
        *self.room_now.get_or_init(|| {
            let (now, spent, index) = (self.now(), Spent::new(), self.job.key.main_demand());
            let finder = Finder::new(&now, self.job, index, &spent);
            finder.map_or(0, |finder| finder.count_up_to(self.job.key.demands[index].tasks))
        })
    }

    /// The best proposal, if there is any. It leaves behind the `prospects` that it has had to work out.
    fn look(
        &mut self,
        holdings: &Holdings,
        near: Option<&Near>,
        prospects: &OnceCell<Prospects>,
    ) -> Option<Proposal> {
        let (scene, job) = (self.judge.scene, self.job);
        let likely = if self.has_room_coming() {
            Likely::All
        } else if self.has_few_units() {
            self.likely_domains(prospects.get_or_init(|| Prospects::of(self, holdings)))?
        } else {
            self.context.may_victims_make_room(job).then_some(Likely::All)?
        };
        self.heed_quota();
        // Any other search that finds no agent for its first task would find none with less room either.
        if self.heeds_quota || job.key.demands.len() > 1 {
            self.rests_on_window();
        }
        let is_limited = self.may_get_within_quota().then(|| !self.passed_limits().is_empty())?;
        if !is_limited
            && prospects.get().is_none()
            && near.is_some_and(|near| self.fails_as_before(near))
        {
            return None;
        }
        let work_out = || Prospects::of(self, holdings);
        let prospects = LazyProspects::new(prospects, &work_out, self);
        let among = Among { search: self, is_limited, prospects: &prospects };
        let found = match job.key.required_depth() {
            Some(depth) => {
                let domains = match likely {
                    Likely::All => allowed_domains(scene, job, &scene.domains()),
                    Likely::Only(domains) => domains,
                };
                among.best(depth, domains, usize::MAX)
            }
            None => self.run_within(job, &prospects, is_limited),
        }?;
        let is_scattered = !job.key.joins_gang && found.harm.is_some_and(|harm| harm.domains > 1);
        let together = self.preferred_depth().filter(|_| is_scattered);
        let together = together.and_then(|depth| {
            among.best(depth, scene.domains().at_depth(depth).to_vec(), COMPARED)
        });
        [found].into_iter().chain(together).min_by_key(|found| found.harm)
    }

    /// Whether this search by share could add little to what the one by priority has `found`.
    pub fn is_needless_beside(&self, found: &Proposal) -> bool {
        let Some(harm) = found.harm else { return true };
        let has_the_same_victims = !(self.is_exhaustive() || self.rivals.are_any_by_share());
        has_the_same_victims || (harm.domains <= 1 && self.is_good_enough(harm, self.judge.needs()))
    }

    /// Whether tasks that are stopping plainly leave room for a batch that may lie anywhere.
    fn has_room_coming(&self) -> bool {
        let ([demand], None) = (&self.job.key.demands[..], self.job.key.required_depth()) else {
            return false;
        };
        self.agents_with_room_coming(0).nth(demand.tasks as usize - 1).is_some()
    }

    fn has_few_units(&self) -> bool {
        let tasks = self.judge.scene.model.tasks();
        let few =
            if self.job.key.required_depth().is_some() { FEW_UNITS } else { FEW_UNITS_ANYWHERE };
        let units = |rivals: &[_]| {
            rivals.iter().map(|rival| tasks.candidates()[rival].units()).sum::<usize>()
        };
        let are_few = |count| units(self.rivals.first(count)) <= few;
        tasks.units() <= few
            || ([1, 4, COMPARED_RIVALS].into_iter().all(are_few)
                && self.rivals.first(COMPARED_RIVALS).len() < COMPARED_RIVALS)
    }

    /// The domains of the required level that may come to have room, if there may be any.
    fn likely_domains(&self, prospects: &Prospects) -> Option<Likely> {
        let (scene, job, index) = (self.judge.scene, self.job, self.job.key.main_demand());
        let tasks = job.key.demands[index].tasks;
        let level = job.key.required_depth().map(|depth| (scene.domains(), depth));
        let domain_of =
            |at| level.as_ref().map_or(EVERYTHING, |(groups, depth)| groups.ancestor(at, *depth));
        let gains = prospects.by_domain(domain_of);
        if level.is_none() && gains.iter().any(|gain| gain.1 >= tasks) {
            return Some(Likely::All);
        }
        let free = self.tasks_with_room_now();
        if free >= tasks {
            return Some(Likely::All);
        }
        let anchor = job.request.and_then(|request| scene.anchor(request, job.key));
        let is_likely = |&(domain, gain): &(GroupId, u64)| {
            free + gain >= tasks && anchor.is_none_or(|anchor| domain_of(anchor) == domain)
        };
        let domains = Vec::from_iter(gains.into_iter().filter(is_likely).map(|gain| gain.0));
        (!domains.is_empty()).then_some(Likely::Only(domains))
    }
}

/// The domains of the required level that are worth a look.
enum Likely {
    All,
    Only(Vec<GroupId>),
}

/// What the searches in several domains have in common.
struct Among<'s, 'a> {
    search: &'s Search<'a>,
    is_limited: bool,
    prospects: &'s LazyProspects<'s>,
}

impl Among<'_, '_> {
    /// The best of some `domains` at a depth. It gives up on a kind after so many `failures`.
    fn best(&self, depth: usize, mut domains: Vec<GroupId>, failures: usize) -> Option<Proposal> {
        let (search, scene, job) = (self.search, self.search.judge.scene, self.search.job);
        let (groups, index) = (scene.domains(), job.key.main_demand());
        let gains = || {
            let prospects = self.prospects.force();
            FxHashMap::from_iter(prospects.by_domain(|at| groups.ancestor(at, depth)))
        };
        let may_fit = |gains: &FxHashMap<GroupId, u64>, domain, free| {
            free + gains.get(&domain).unwrap_or(&0) >= job.key.demands[index].tasks
        };
        domains.retain(|&domain| groups.get(domain).agents.intersects(job.masks[index]));
        let known = self.prospects.get().is_some().then(gains);
        let counts =
            keep_likely(&mut domains, &search.now(), (job, index), &groups, |domain, free| {
                known.as_ref().is_none_or(|gains| may_fit(gains, domain, free))
            });
        domains.first()?;
        domains.sort_by_cached_key(|&domain| {
            (std::cmp::Reverse(counts.of(domain)), groups.get(domain).first())
        });
        let mut untried: FxHashSet<GroupId> = domains.iter().copied().collect();
        let mut walk = None;
        let start = || {
            let mut rivals = search.rivals.first(COMPARED_RIVALS).to_vec();
            if search.judge.mode == Mode::Priority {
                let of_role = search.rivals.beneath(search.judge.role(), usize::MAX);
                rivals.extend(Vec::from_iter(
                    of_role.into_iter().filter(|rival| !rivals.contains(rival)),
                ));
            }
            Walk::over(scene, &rivals, &search.names_by_size(index)).only_on(job.masks[index])
        };
        let mut by_harm = std::iter::from_fn(|| walk.get_or_insert_with(start).next(search, 0))
            .map(|(task, _)| groups.ancestor(scene.position_of(task), depth));
        let is_good_enough = |found: &Proposal| {
            found.harm.is_some_and(|harm| search.is_good_enough(harm, search.judge.needs()))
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
                    let agents = groups.get(domain).agents.to_bits();
                    let job = Job { only_on: Some(&agents), ..job.clone() };
                    let proposal = search.run_within(&job, self.prospects, self.is_limited);
                    // Before it gives up with nothing, it lets the prospects show where to try again.
                    let would_give_up = found.is_empty() && failed + 1 == failures;
                    if proposal.is_none()
                        && self.prospects.get().is_none()
                        && (self.prospects.is_due_after_a_domain() || would_give_up)
                    {
                        if would_give_up {
                            failed = 0;
                        }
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
