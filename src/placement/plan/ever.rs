//! Whether a batch could ever start: if nothing else ran.

use super::{Context, Finder, Job, Trial, allowed_domains, fits};
use crate::cluster::{Group, GroupId, Intersection, Position};
use crate::placement::bookings::{Budget, Spent};
use crate::placement::model::RequestState;

impl<'a> Context<'a> {
    /// Whether quota would let a request's next batch start if nothing else ran.
    pub fn could_ever_allow(self, request: &'a RequestState) -> bool {
        self.budgets().could_ever_allow(self.scene.role_of(request), self.key_of(request))
            && self.could_ever_have_its_models(request)
    }

    /// Whether a gang that may mix models would fit an empty cluster, within its quota of each model.
    pub fn could_ever_have_its_models(self, request: &'a RequestState) -> bool {
        let (key, agents) = (self.key_of(request), &self.scene.cluster.masks.open);
        if key.ways.is_empty() || key.tasks() == 1 {
            return true;
        }
        let budget = &self.budgets().of_models_when_idle(self.scene.role_of(request), key);
        let job = Job { agents, budget, any_agent: true, ..self.unbounded_job(request) };
        !budget.depends_on_agent || fits(&self.empty_trial(), &job).is_ok()
    }

    /// Whether a batch would fit on its `agents` if nothing else were there.
    pub fn could_ever_fit(self, job: &Job<'_>) -> bool {
        self.fits_empty_agents(job, true)
            || (job.key.demands.len() > 1 && self.fits_empty_agents(job, false))
    }

    /// The same by one way of choosing agents: the first that fit if `any_agent` will do, or else the
    /// request's own. Only for several parts can those differ.
    pub fn fits_empty_agents(self, job: &Job<'_>, any_agent: bool) -> bool {
        let (job, trial) =
            (Job { budget: Budget::UNBOUNDED, any_agent, ..job.clone() }, self.empty_trial());
        if job.key.is_too_large(self.scene.cluster) {
            return false;
        }
        let Some(levels) =
            job.key.topology.filter(|levels| levels.required > 0 || job.key.demands.len() > 1)
        else {
            return fits(&trial, &job).is_ok();
        };
        let (groups, mask) = (self.scene.domains(), job.masks[job.key.main_demand()]);
        let admitted = Intersection::new(job.agents).with(mask).to_bits();
        let is_admitted = |&domain: &GroupId| groups.get(domain).agents.intersects(&admitted);
        let fits_in = |domain: GroupId| {
            fits(
                &trial,
                &Job { only_on: Some(&groups.get(domain).agents.to_bits()), ..job.clone() },
            )
            .is_ok()
        };
        // On an empty cluster nearly any domain will do, so few are ever counted.
        let around_first =
            admitted.iter().next().map(|first| groups.ancestor(first, levels.required));
        if around_first
            .is_some_and(|domain| has_an_agent_for_each(&trial, &job, groups.get(domain)))
        {
            return true;
        }
        let first = admitted.iter().next().into_iter().flat_map(|first| groups.path(first));
        let is_narrow = |&domain: &GroupId| {
            (levels.required + 1..=levels.preferred).contains(&groups.get(domain).depth)
        };
        first.filter(is_narrow).any(fits_in)
            || match levels.required {
                0 => fits(&trial, &job).is_ok(),
                _ => allowed_domains(self.scene, &job, &groups)
                    .into_iter()
                    .filter(is_admitted)
                    .any(fits_in),
            }
    }
}

/// Whether a domain has as many agents as a new gang has tasks, each with room for any of them. No plan can fail there.
fn has_an_agent_for_each(trial: &Trial<'_>, job: &Job<'_>, domain: &Group) -> bool {
    let (spent, demands) = (Spent::new(), 0..job.key.demands.len());
    let finders = demands.map(|index| Finder::new(trial, job, index, &spent));
    let Some(finders) = finders.collect::<Option<Vec<_>>>().filter(|_| !job.key.joins_gang) else {
        return false;
    };
    let takes_any =
        |&at: &Position| finders.iter().all(|f| f.agents().contains(at) && f.capacity(at) > 0);
    let tasks = job.key.tasks() as usize;
    domain.size >= tasks && domain.agents.iter().filter(takes_any).nth(tasks - 1).is_some()
}
