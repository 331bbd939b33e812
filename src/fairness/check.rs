//! Recomputes usage and quota from what each agent has and holds, and compares.

use std::collections::BTreeMap;

use super::{Fairness, Note, Quotas, ROOT, Sign, Usage};
use crate::cluster::Cluster;
use crate::error::{Result, ensure};
use crate::id::{AgentId, NodeId};
use crate::resources::Resources;

impl Fairness {
    /// `held_on` lists who holds what on an agent, and `notes` are all that placement has made.
    pub fn check(
        &self,
        cluster: &Cluster,
        held_on: impl Fn(AgentId) -> Vec<(NodeId, Resources)>,
        notes: Vec<(NodeId, Resources, Note)>,
    ) -> Result<()> {
        let (tree, dimensions) = (&self.tree, &self.dimensions);
        let (mut total, mut quotas) = (Usage::default(), Quotas::new(self.quotas.lends));
        let mut usages = BTreeMap::<NodeId, Usage>::new();
        let mut settings: Vec<_> = self.quotas.iter().collect();
        settings.sort_by_key(|(role, _)| *role);
        for (role, quota) in settings {
            quotas.set(role, quota.clone(), |_| Vec::new());
        }
        for (id, agent) in cluster.agents() {
            total.charge(&dimensions.vector(&*agent.counted_total()), Sign::Plus);
            quotas.add_total(&agent.counted_total(), Sign::Plus);
            let mut shared = Vec::new();
            for (member, resources) in held_on(id) {
                quotas.charge(tree.role(member), &resources, Sign::Plus);
                let nodes = tree.path(member).chain([ROOT]);
                for (node, resource) in nodes.flat_map(|n| resources.iter().map(move |r| (n, r))) {
                    if !shared.contains(&(node, resource.clone())) {
                        let vector = dimensions.vector([resource]);
                        usages.entry(node).or_default().charge(&vector, Sign::Plus);
                    }
                    shared.extend(resource.is_shared().then(|| (node, resource.clone())));
                }
            }
        }
        let mut expected = usages.clone();
        for (member, resources, note) in notes {
            quotas.note(tree.role(member), &resources, note, Sign::Plus);
            let sign = if matches!(note, Note::Leaving { .. }) { Sign::Minus } else { Sign::Plus };
            for node in tree
                .path(member)
                .filter(|_| matches!(note, Note::Leaving { .. } | Note::Imminent { .. }))
            {
                expected.entry(node).or_default().charge(&dimensions.vector(&resources), sign);
            }
        }
        let (members, nothing) = (tree.members_beneath(ROOT), Usage::default());
        let mut nodes = members.iter().flat_map(|&member| tree.path(member)).chain([ROOT]);
        let is_right = |node| {
            tree.usage(node) == usages.get(&node).unwrap_or(&nothing)
                && self.outlook().load(node).is(expected.get(&node).unwrap_or(&nothing))
        };
        let listed: usize = self.frameworks.iter().map(|(_, f)| f.members.len()).sum();
        ensure(listed == members.len(), "each leaf of the role tree is a member")?;
        ensure(total == *tree.total(), "cluster totals")?;
        ensure(nodes.all(is_right), "usage")?;
        ensure(quotas.agrees_with(&self.quotas), "quota")?;
        ensure(tree.views_are_consistent(), "order")
    }
}
