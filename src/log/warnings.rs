//! What a replay says of lines that work, but are probably mistakes or have cost something.

use super::call::{Outcome, Returned};
use super::{Caller, Output};
use crate::error::Quoted;
use crate::{AgentId, BrokenGang, FrameworkId, Placement, RequestStatus, Resources};

/// A warning names so many tasks or requests, and counts the rest.
const NAMED: usize = 20;

fn list(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().checked_sub(NAMED).filter(|&more| more > 0);
    let names: Vec<_> =
        names.take(NAMED).chain(more.map(|more| format!("and {more} more"))).collect();
    names.join(", ")
}

impl Caller<'_> {
    /// What a plain replay has to say of a call: its output, or else one warning with all else.
    pub(super) fn output(&self, Outcome { returned, mut warnings }: Outcome) -> Option<Output> {
        let losses = match returned {
            Returned::Output(output) => return Some(*output),
            Returned::LostWithAgent(_, lost) => {
                self.describe_loss("lost with the agent", &lost.tasks, &lost.broken_gangs)
            }
            Returned::Disrupted(hit) => {
                self.describe_loss("that hold what is gone", &hit.tasks, &hit.broken_gangs)
            }
            Returned::Withdrawn(requests) => [describe_withdrawn(&requests), None],
            Returned::Nothing | Returned::LostWithFramework(..) => [None, None],
        };
        warnings.extend(losses.into_iter().flatten());
        (!warnings.is_empty()).then(|| Output::Warning(warnings.join("; ")))
    }

    pub(super) fn check_total(&self, agent: &str, total: &Resources) -> Option<String> {
        let is_misspelt = |name: &str| {
            let lower = name.to_ascii_lowercase();
            let meant = ["cpus", "mem"]
                .into_iter()
                .find(|meant| lower.starts_with(&meant[..3]) && lower.len() < 7);
            meant.filter(|meant| total.iter().all(|resource| resource.name() != *meant))
        };
        let slip = total
            .iter()
            .find_map(|r| Some(format!("`{}`; is `{}` meant?", r.name(), is_misspelt(r.name())?)));
        let (agent, shapes) = (Quoted(agent), &self.allocator.config().min_allocatable);
        let never = format_args!(
            "agent {agent} can never be offered: its resources do not meet the minimum of {shapes}"
        );
        match (self.allocator.offers.is_below_every_minimum(total), slip) {
            (true, Some(slip)) => Some(format!("{never}. It has {slip}")),
            (true, None) => Some(never.to_string()),
            (false, slip) => slip.map(|slip| format!("agent {agent} has {slip}")),
        }
    }

    /// Whether some framework's offer constraint passes on the agent only by Mesos's rule for numbers.
    pub(super) fn check_attributes(&self, id: AgentId) -> Option<String> {
        let cluster = &self.allocator.cluster;
        let mut all = cluster.masks.for_offers.iter();
        all.find_map(|(_, admission, _)| admission.constraints[0].passes_unread(&cluster[id].facts))
            .map(|constraint| unread(&constraint.to_string(), &cluster[id].name))
    }

    pub(super) fn check_groups(&self, id: AgentId) -> Option<String> {
        let agent = &self.allocator.cluster[id];
        let (name, member) = agent.groups.devices().find(|&(name, member)| {
            let mut sets = agent.total.iter().filter(|item| item.kind.name == *name);
            !sets.any(|set| set.value.as_set().is_some_and(|set| set.has(member)))
        })?;
        let (agent, member) = (Quoted(&agent.name), Quoted(member));
        Some(format!(
            "the groups of agent {agent} name the {name} {member}, which it does not have"
        ))
    }

    pub(super) fn check_framework(&self, id: FrameworkId) -> Vec<String> {
        let (cluster, fairness) = (&self.allocator.cluster, &self.allocator.fairness);
        let spec = &fairness.frameworks[id].spec;
        let pairs = spec
            .constraints
            .values()
            .flat_map(|all| cluster.agents().map(move |(_, agent)| (all, agent)));
        let mut passed = pairs.filter_map(|(all, agent)| {
            Some(unread(&all.passes_unread(&agent.facts)?.to_string(), &agent.name))
        });
        self.allocator.framework_warnings(id).into_iter().chain(passed.next()).collect()
    }

    /// `what` says what has happened to the tasks.
    fn describe_loss(
        &self,
        what: &str,
        tasks: &[Placement],
        gangs: &[BrokenGang],
    ) -> [Option<String>; 2] {
        let owner = |id| Quoted(self.allocator.framework_name(id).unwrap_or_default());
        let named = tasks
            .iter()
            .map(|task| format!("{} of {}", Quoted(&task.name()), owner(task.framework)));
        let broken = gangs.iter().map(|gang| {
            let (request, left) = (Quoted(&gang.request), gang.tasks.len());
            format!("{request} of {} ({left} of {})", owner(gang.framework), gang.minimum)
        });
        [
            (!tasks.is_empty()).then(|| format!("tasks {what}: {}", list(named))),
            (!gangs.is_empty()).then(|| format!("gangs below their minimum: {}", list(broken))),
        ]
    }
}

fn describe_withdrawn(requests: &[RequestStatus]) -> Option<String> {
    let names = requests.iter().map(|request| Quoted(&request.name).to_string());
    (!requests.is_empty()).then(|| format!("requests withdrawn with their role: {}", list(names)))
}

fn unread(constraint: &str, agent: &str) -> String {
    let agent = Quoted(agent);
    format!(
        "the offer constraint `{constraint}` passes on agent {agent}, as in Mesos, because the attribute is a number or ranges"
    )
}
